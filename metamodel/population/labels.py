"""One clustering that stands for all draws, and each draw's clusters matched to it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.special import xlogy

from metamodel.population.kernel.arrays import Flags, Floats, Indices

JUDGES, FINALISTS, BLOCK = 100, 100, 500
"""Every clustering is scored against so many draws, and the best so many against all, a block at a time."""
STRAYS = 0.1
"""A cluster that has taken in another counts as merged if the newcomers are more than this share of it."""


@dataclass(frozen=True, eq=False)
class Clustering:
    """Clusters count from 0, in the order of their first cells. Draws are those of all chains, along one axis."""

    reference: Indices
    """The cluster of each cell."""
    slots: Indices
    """By draw and cluster, the slot that is matched to it, or -1."""
    distinct: Flags
    """By draw and cluster, whether most of that slot's cells are the cluster's, and no other is merged with it."""
    matched: Indices
    """By draw and cell, the cluster. A slot that is matched to none gives the number of clusters."""

    @property
    def count(self) -> int:
        return int(self.slots.shape[1])

    @property
    def memberships(self) -> Floats:
        """By cell, the probability of each cluster, and last of any other."""
        return np.column_stack([(self.matched == cluster).mean(axis=0) for cluster in range(self.count + 1)])


def in_order(labels: Indices) -> tuple[Indices, Indices]:
    """Each row's labels renumbered in the order of their first cells, and the old label of each new one."""
    members = (labels == slot for slot in range(labels.max() + 1))
    first = np.column_stack([np.where(own.any(axis=1), own.argmax(axis=1), labels.shape[1]) for own in members])
    order = first.argsort(axis=1, kind="stable")
    return np.take_along_axis(order.argsort(axis=1), labels, axis=1), order


def clustering(labels: Indices) -> Clustering:
    """From `labels` by draw and cell. Any one draw is noisy, so cells then move to their likeliest cluster."""
    labels, order = in_order(labels)
    found = _matched(least_loss(labels), labels, order)
    for _ in range(10):
        likeliest = in_order(found.memberships[:, :-1].argmax(axis=1)[None])[0][0]
        if (likeliest == found.reference).all():
            break
        found = _matched(likeliest, labels, order)
    return found


def least_loss(labels: Indices) -> Indices:
    """Of rows that are `in_order`, that with the least mean variation of information from all.

    See Wade and Ghahramani, Bayesian Analysis 13:559.
    """
    rows = np.ascontiguousarray(labels, np.uint8).view(f"V{labels.shape[1]}").ravel()
    _, first, counts = np.unique(rows, return_index=True, return_counts=True)
    finalists = candidates = labels[first]
    if len(candidates) > FINALISTS:
        judges = labels[np.linspace(0, len(labels) - 1, JUDGES).astype(int)]
        finalists = candidates[_losses(candidates, judges).mean(axis=1).argsort(kind="stable")[:FINALISTS]]
    return np.asarray(finalists[(counts @ _losses(candidates, finalists)).argmin()])


def _members(labels: Indices) -> tuple[NDArray[np.float32], Indices]:
    """A row of 0 and 1 for each cluster of each clustering that is `in_order`, and where each clustering starts."""
    counts = labels.max(axis=1) + 1
    rows, clusters = np.nonzero(np.arange(counts.max()) < counts[:, None])
    return (labels[rows] == clusters[:, None]).astype(np.float32), counts.cumsum() - counts


def _losses(many: Indices, few: Indices) -> Floats:
    """The variation of information of each pair, times the number of cells."""

    def summed(sizes: NDArray[np.float32], starts: Indices) -> Floats:
        return np.asarray(np.add.reduceat(xlogy(sizes, sizes, dtype=float), starts))

    (others, other_starts), parts = _members(few), []
    for start in range(0, len(many), BLOCK):
        own, starts = _members(many[start : start + BLOCK])
        joint = np.add.reduceat(summed(own @ others.T, starts), other_starts, axis=1)
        parts.append(summed(own.sum(axis=1), starts)[:, None] - 2 * joint)
    return np.asarray(np.concatenate(parts) + summed(others.sum(axis=1), other_starts))


def _matched(reference: Indices, labels: Indices, order: Indices) -> Clustering:
    """Ties are broken on labels that are `in_order`, so that the sampler's slots decide nothing."""
    (draws, width), sizes = order.shape, np.bincount(reference)
    count, rows = len(sizes), np.arange(draws)[:, None]
    keys = (rows * count + reference) * width + labels
    overlaps = np.bincount(keys.ravel(), minlength=draws * count * width).reshape(draws, count, width)
    partners, clusters = np.full((draws, count), -1), np.full((draws, width), count)
    for draw, overlap in enumerate(overlaps):
        own, other = linear_sum_assignment(overlap, maximize=True)
        own, other = own[shared := overlap[own, other] > 0], other[shared]
        partners[draw, own], clusters[draw, other] = other, own

    held = np.take_along_axis(overlaps, partners[:, None, :], axis=2)  # by draw, cells' cluster, and slot's cluster
    total, kept = held.sum(axis=1), held.diagonal(axis1=1, axis2=2)
    taken_in = (held * ((2 * held > sizes[:, None]) & ~np.eye(count, dtype=bool))).sum(axis=1)
    distinct = (partners >= 0) & (2 * kept > total) & (taken_in <= STRAYS * total)
    distinct |= (partners >= 0) & ~distinct.any(axis=0)  # a cluster that is never distinct still needs some draws
    return Clustering(reference, np.where(partners >= 0, order[rows, partners], -1), distinct, clusters[rows, labels])


def together(labels: Indices) -> Floats:
    """For each two cells, the share of the draws in which they have one label."""
    labels, total = in_order(labels)[0], np.zeros((labels.shape[1],) * 2)
    for start in range(0, len(labels), BLOCK):
        members = _members(labels[start : start + BLOCK])[0]
        total += members.T @ members
    return total / len(labels)
