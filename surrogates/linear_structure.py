"""The parents of each variable in a linear-Gaussian network, found from sums of products alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from metamodel.input_models.signal import Floats

_COLLINEAR = 1e-11
"""A column with so small a share of its variance left is a combination of the parents."""


@dataclass(frozen=True, eq=False)
class Family:
    """A regression of one column on a few others."""

    coefficients: Floats
    variance: float
    score: float
    """The extended BIC of Chen and Chen, Biometrika 95:759. Lower is better."""


def best_families(
    products: Floats, rows: int, children: Sequence[int], others: Sequence[int], floor: float
) -> dict[int, Family]:
    """A family for each of the `children`, among the `others` and, with no cycle, each other.

    `products` are the mean products of standardised columns, of which the first is the constant. A residual variance
    below `floor` earns nothing more. Neighbours in the order of the children are swapped for as long as that helps.
    """

    @cache
    def family(child: int, before: frozenset[int]) -> Family:
        return _search(products, rows, child, [*others, *sorted(before)], floor)

    def network(order: Sequence[int]) -> dict[int, Family]:
        return {child: family(child, frozenset(order[:place])) for place, child in enumerate(order)}

    def score(order: Sequence[int]) -> float:
        return sum(one.score for one in network(order).values())

    order, place = list(children), 1
    while place < len(order):
        swapped = [*order[: place - 1], order[place], order[place - 1], *order[place + 1 :]]
        if score(swapped) < score(order) - 1:
            order, place = swapped, max(1, place - 1)
        else:
            place += 1
    return network(order)


def _search(products: Floats, rows: int, child: int, allowed: Sequence[int], floor: float) -> Family:
    """Climb by adding, dropping or exchanging one parent, with all such moves scored at once."""
    columns = [0, *allowed, child]
    gram = products[np.ix_(columns, columns)]
    price = math.log(rows) + 2 * math.log(len(columns))

    def score(variance: Floats, count: int) -> Floats:
        if count > max(1, rows - 3):
            return np.full(np.shape(variance), np.inf)
        penalty = price * count * rows / max(1, rows - count - 1)
        return np.asarray(rows * np.log(np.maximum(variance, 0) + floor) + penalty)

    best: Family | None = None
    parents = [0]
    while True:
        inverse = np.linalg.inv(gram[np.ix_(parents, parents)])
        slopes = np.linalg.solve(gram[np.ix_(parents, parents)], gram[parents])
        left = gram - gram[:, parents] @ slopes
        now, count = float(score(left[-1, -1], len(parents))), len(parents)
        if best and now > best.score - 1e-6:
            return best
        coefficients = np.zeros(len(products))
        coefficients[np.take(columns, parents)] = slopes[:, -1]
        best = Family(coefficients, max(left[-1, -1], 0) * rows / max(1, rows - count), now)

        # Row i is without parent i. The constant always stays, so row 0 stands for dropping none.
        lost = slopes / np.sqrt(abs(np.diag(inverse)))[:, None]
        lost[0] = 0
        own, shared = np.diag(left) + lost**2, left[-1] + lost * lost[:, -1:]
        usable = own > _COLLINEAR
        usable[:, [*parents, -1]] = False
        # Likewise, column 0 stands for adding none.
        variances = own[:, -1:] - np.where(usable, shared**2 / np.maximum(own, _COLLINEAR), 0)
        scores = score(variances, count)
        scores[0], scores[1:, 0] = score(variances[0], count + 1), score(variances[1:, 0], count - 1)
        scores[:, 1:][~usable[:, 1:]] = scores[0, 0] = np.inf
        dropped, added = divmod(int(scores.argmin()), len(columns))
        parents = [one for place, one in enumerate(parents) if not dropped or place != dropped]
        parents += [added] if added else []
