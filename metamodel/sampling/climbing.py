"""Many climbs at once, each to the top of the mode that it starts below."""

import numpy as np

from metamodel.priors.base import Floats
from metamodel.sampling.density import Density

STEPS, FINENESS = 60, 16
LEVEL = 1e-3
"""A climb ends once its next step promises less than this."""
NEGLIGIBLE = 20.0
"""A top that is so far below the highest, in log density, is dropped."""


def climbed(density: Density, points: Floats, near: float = 0.0) -> tuple[Floats, Floats]:
    """Where BFGS steps within a trust radius lead, with the log likelihoods there. Lengths are in prior widths.

    A narrow mode holds few of a tempered pass's chains, and may lose them all, but its basin can still be wide. A climb
    that comes so `near` a higher one is given up.
    """
    space, (count, size) = density.space, points.shape
    has_force = density.target.force_cost < np.inf

    def measured(at: Floats) -> tuple[Floats, Floats, Floats]:
        likelihood, slopes = density.force(at, FINENESS) if has_force else density.gradient(at)
        slopes = np.nan_to_num((slopes + space.prior_gradient(at)) * space.widths, nan=0, posinf=0, neginf=0)
        pressed = ((at <= space.lower) & (slopes < 0)) | ((at >= space.upper) & (slopes > 0))
        return likelihood + space.log_prior(at), likelihood, np.where(pressed, 0.0, slopes)

    tops = [points.copy(), *measured(points)]
    going, inverse, radius = np.arange(count), np.tile(np.eye(size), (count, 1, 1)), np.full(count, 0.1)
    with np.errstate(all="ignore"):
        for _ in range(STEPS):
            points, height, _, slopes = (part[going] for part in tops)
            step = np.nan_to_num((inverse @ slopes[..., None])[..., 0])
            length = np.linalg.norm(step, axis=1) + 1e-300
            new = points + step * np.minimum(1, radius / length)[:, None] * space.widths
            reached = [new := new.clip(space.lower, space.upper), *measured(new)]
            moved, change = (new - points) / space.widths, slopes - reached[3]
            curvature = (moved * change).sum(axis=1)[:, None, None]
            turn = np.eye(size) - moved[..., None] * change[:, None] / curvature
            updated = turn @ inverse @ turn.transpose(0, 2, 1) + moved[..., None] * moved[:, None] / curvature
            inverse = np.where((curvature > 0) & np.isfinite(updated).all(axis=(1, 2), keepdims=True), updated, inverse)
            up = reached[1] > height
            radius = np.where(up, np.minimum(2 * radius, 0.5), 0.4 * np.minimum(radius, length))
            for part, found in zip(tops, reached, strict=True):
                part[going[up]] = found[up]
            unfinished = ((step * slopes).sum(axis=1) > LEVEL) & (radius > 1e-7)
            if near:
                gaps = np.linalg.norm((tops[0][going, None] - tops[0]) / space.widths, axis=2)
                following = ((gaps < near) & (tops[1] > tops[1][going, None])).any(axis=1)
                tops[1][going[following]], unfinished = -np.inf, unfinished & ~following
            going, inverse, radius = going[unfinished], inverse[unfinished], radius[unfinished]
            if not len(going):
                break
    points, height, likelihood, _ = tops
    high = height >= height.max() - NEGLIGIBLE
    return points[high], likelihood[high]
