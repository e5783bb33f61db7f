"""Which residues the solvent can reach, by the slices of Lee and Richards, J Mol Biol 55:379 (1971).

The areas are FreeSASA's at its defaults, which PRODIGY uses. PRODIGY asks only whether a residue's area passes a
threshold, so each residue's atoms are measured from the least crowded on, and only until it does.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
PROBE, SLICES = 1.4, 20
CHUNK = 64
"""Atoms at a time, so that the arrays stay in the processor's cache."""

_HEIGHTS = (np.arange(SLICES) + 0.5) * 2 / SLICES - 1


class Surface:
    """Atoms with their van der Waals `radii`. `pairs` are those within reach of each other, at their `distances`."""

    def __init__(self, xyz: Floats, radii: Floats) -> None:
        from scipy.sparse import csr_array
        from scipy.spatial import KDTree

        self.axes, self.radii = np.ascontiguousarray(xyz.T), radii + PROBE
        self.pairs = KDTree(xyz, balanced_tree=False).query_pairs(2 * self.radii.max(), output_type="ndarray").T.copy()
        first, second = self.pairs
        self.distances = np.sqrt(sum((axis[first] - axis[second]) ** 2 for axis in self.axes))
        touching = self.distances < self.radii[first] + self.radii[second]
        first, second = first[touching], second[touching]
        half = csr_array((np.ones(len(first), dtype=bool), (first, second)), shape=(len(xyz), len(xyz)))
        links = half + half.T
        self.starts, self.counts = links.indptr[:-1], np.diff(links.indptr)
        self.neighbours = np.append(links.indices, 0)

    def areas(self, atoms: Indices) -> Floats:
        """The accessible area of each of these atoms."""
        areas, order = np.empty(len(atoms)), np.argsort(self.counts[atoms])
        for start in range(0, len(atoms), CHUNK):
            areas[order[start : start + CHUNK]] = self._areas(atoms[order[start : start + CHUNK]])
        return areas

    def exposed(self, owner: Indices, thresholds: Floats) -> NDArray[np.bool_]:
        """Whether each residue has at least its threshold of area. `owner` is the residue of each atom."""
        order = np.lexsort((self.counts, owner))
        rank = np.arange(len(owner)) - np.searchsorted(owner[order], owner[order])
        found = np.zeros(len(thresholds))
        for stage in (rank == 0, (rank == 1) | (rank == 2), rank > 2):
            atoms = order[stage & (found < thresholds)[owner[order]]]
            found += np.bincount(owner[atoms], self.areas(atoms), len(found))
        return found >= thresholds

    def _areas(self, atoms: Indices) -> Floats:
        slots = np.arange(max(1, self.counts[atoms].max()))
        real = slots < self.counts[atoms, None]
        others = self.neighbours[np.where(real, self.starts[atoms, None] + slots, -1)]
        x, y, z = self.axes[:, others] - self.axes[:, atoms, None]
        radius, aside = self.radii[atoms, None], np.maximum(np.hypot(x, y), 1e-12)

        # A neighbour hides a cap of the sphere, and so an arc of each slice's circle. This is the cosine of half of it.
        cap = np.where(real, (radius**2 + x**2 + y**2 + z**2 - self.radii[others] ** 2) / (2 * radius), np.inf)
        cosine = (cap / aside)[:, None] - _HEIGHTS[:, None] * (z / aside)[:, None]
        cosine /= np.sqrt(1 - _HEIGHTS**2)[:, None]
        atom, level = np.nonzero(cosine.min(axis=2) > -1)
        half = np.arccos(np.minimum(cosine[atom, level], 1))
        starts = np.arctan2(y, x)[atom] - half
        starts += 2 * np.pi * (starts < -np.pi)

        # With starts and ends each in order, a gap is where a start lies beyond the end before it.
        ends = starts + 2 * half
        starts.sort()
        ends.sort()
        wrapped = ends[:, -1:] - 2 * np.pi
        gaps = starts - np.maximum(np.concatenate([wrapped, ends[:, :-1]], axis=1), wrapped)
        angles = np.bincount(atom, np.maximum(gaps, 0).sum(axis=1), len(atoms))
        return np.asarray(angles * radius[:, 0] ** 2 * 2 / SLICES)
