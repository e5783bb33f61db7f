"""How much of some columns of draws other columns explain, without the optimism of a fit to the same draws."""

import numpy as np
from scipy.special import ndtr

from metamodel.inference.marginals import Floats

FOLDS = 5
DRAWS_PER_TERM, MOST_KNOTS = 25, 15
ALL_PAIRS, FIRST_PAIRS = 12, 5
"""Up to so many inputs all act in pairs. Of more, only the first few do."""
RIDGE = 1e-7
WORTH_A_CURVE = 0.8
"""An output with less than this share of its variance left is fitted again, along its own best combination."""
SPACING = 10
_SCORES = np.linspace(-3, 3, 25)


def unexplained(inputs: Floats, outputs: Floats) -> Floats:
    """The outputs less their best prediction. Each of `FOLDS` runs of rows must be independent of the others."""
    if inputs.shape[1] == 1:
        return _residuals(_terms(inputs), outputs)
    return np.asarray(_on_both_scales(inputs, outputs)[1][0])


def information(inputs: Floats, outputs: Floats) -> Floats:
    """For each output, a lower bound on the nats that the inputs give about it.

    That is by how much its entropy exceeds its residual's (Barber and Agakov, NeurIPS 2003). It holds on any scale,
    so the better of two is taken.
    """
    if not inputs.shape[1]:
        return np.zeros(outputs.shape[1])
    values, residuals = _on_both_scales(inputs, outputs)
    return np.asarray((_entropy(values) - _entropy(residuals)).max(axis=0))


def _on_both_scales(inputs: Floats, outputs: Floats) -> tuple[Floats, Floats]:
    """The outputs as they are and as normal scores, and the residuals of both."""
    values, terms = np.stack([outputs, _scores(outputs)]), _terms(inputs)
    residuals = np.stack(np.hsplit(_residuals(terms, np.hstack(list(values))), 2))
    if inputs.shape[1] > 1:
        for column in np.flatnonzero(residuals[1].var(axis=0) < WORTH_A_CURVE * values[1].var(axis=0)):
            own = values[..., column].T
            fitted = own - residuals[..., column].T
            residuals[..., column] = _residuals(np.hstack([fitted[:, :1], _terms(fitted[:, 1:])]), own).T
    return values, residuals


def _residuals(terms: Floats, outputs: Floats) -> Floats:
    """The mean of those of the whole fit, which are too small, and of cross-validation, which are as much too large."""
    folds = _standardised(terms).reshape(FOLDS, -1, terms.shape[1])
    folds = np.concatenate([folds, np.ones((*folds.shape[:2], 1))], axis=2)
    wanted = (outputs - outputs.mean(axis=0)).reshape(FOLDS, -1, outputs.shape[1])
    squares, products = folds.mT @ folds, folds.mT @ wanted
    all_squares = squares.sum(axis=0) + RIDGE * len(terms) * np.eye(folds.shape[2])
    whole = np.linalg.solve(all_squares, products.sum(axis=0))
    others = np.linalg.solve(all_squares - squares, products.sum(axis=0) - products)
    return np.asarray(wanted - folds @ ((whole + others) / 2)).reshape(outputs.shape)


def _terms(inputs: Floats) -> Floats:
    """A broken line in each input, and a quadratic in them all, of the logarithms where those are less skewed."""
    count, width = inputs.shape
    plain, positive = _standardised(inputs), inputs.min(axis=0) > 0
    logs = _standardised(np.log(np.where(positive, inputs, 1.0)))
    skewed = positive & (_skew(logs) < _skew(plain))
    even = np.where(skewed, logs, plain)
    first, second = np.triu_indices(width if width <= ALL_PAIRS else FIRST_PAIRS, 1)
    parts, spare = [plain], count // DRAWS_PER_TERM - width
    for part in (logs[:, skewed], even**2, even[:, first] * even[:, second]):
        if part.shape[1] <= spare:
            parts.append(part)
            spare -= part.shape[1]
    if (knots := min(MOST_KNOTS, spare // (2 * width))) > 0:
        parts += [np.maximum(plain - knot, 0) for knot in _knots(plain, knots)]
    return np.hstack(parts)


def _knots(columns: Floats, count: int) -> Floats:
    """Evenly spaced in rank and value together, so that they resolve tails and gaps as well as the bulk."""
    shares, found = np.linspace(0.005, 0.995, 100), []
    for own in np.sort(columns.T)[:, (shares * len(columns)).astype(int)]:
        way = shares + (own - own[0]) / (np.ptp(own) or 1)
        found.append(np.interp(np.linspace(way[0], way[-1], count + 2)[1:-1], way, own))
    return np.transpose(found)


def _standardised(columns: Floats) -> Floats:
    gaps = columns - columns[0]  # a constant then has no rounding error to magnify
    gaps -= gaps.mean(axis=0)
    sds = np.sqrt(np.einsum("ij,ij->j", gaps, gaps) / len(gaps))
    return np.asarray(gaps / np.where(sds > 0, sds, 1.0))


def _skew(standardised: Floats) -> Floats:
    return np.asarray(abs(np.einsum("ij,ij,ij->j", standardised, standardised, standardised)))


def _scores(columns: Floats) -> Floats:
    """Through a few quantiles. Ranks would space the values evenly, which `_entropy` would take for disorder."""
    places = np.concatenate([[0], (ndtr(_SCORES) * len(columns)).astype(int), [-1]])
    knots, scores = np.sort(columns.T)[:, places], np.concatenate([[-3.6], _SCORES, [3.6]])
    return np.transpose([np.interp(column, own, scores) for column, own in zip(columns.T, knots, strict=True)])


def _entropy(values: Floats) -> Floats:
    """Of each column, up to a constant, from the gaps between its sorted values (Vasicek, J R Stat Soc B 38:54)."""
    ordered = np.sort(np.ascontiguousarray(values.mT))
    return np.asarray(np.log(ordered[..., SPACING:] - ordered[..., :-SPACING]).mean(axis=-1))
