"""Feedback between models that run in continuous time."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from metamodel.formulas import Formula, Name, Number
from metamodel.formulas.units import conversion
from metamodel.graph.factor import Factor, Series
from metamodel.graph.scope import Scope


def with_loops_opened(scope: Scope, factors: Sequence[Factor], inputs: Collection[str]) -> list[Factor]:
    """Two ODEs that drive each other would each need the other's present slice first.

    So in each such loop one of the `inputs`, that with the coarsest clock, is extrapolated from what its coupler gave
    in the last three slices. The error is of third order in the step.
    """
    factors = list(factors)
    while looped := [scope[name] for name in _in_cycles(factors) if name in inputs and scope[name].clock]:
        target = max(looped, key=_step)
        driver = scope.working_variable(target, target.clock)
        own = [factor for factor in factors if factor.target == target.name]
        now, (one, two, three) = Name(driver.name), (Name(driver.name, lag) for lag in (1, 2, 3))
        means: list[Formula] = [now, one, 2 * one - two, 3 * one - 3 * two + three]
        positions = np.split(np.arange(target.count, dtype=float), range(1, len(means)))
        ahead = [
            Factor(own[0].origin, target.name, mean, Number(0.0), target.clock, part)
            for mean, part in zip(means, positions, strict=True)
            if len(part)
        ]
        factors = [replace(factor, target=driver.name) if factor in own else factor for factor in factors] + ahead
        inputs = {*inputs} - {target.name}
    return factors


def _step(series: Series) -> float:
    assert series.clock is not None
    return series.clock.step * (conversion(series.clock.unit, "s") if series.clock.unit not in (None, "1") else 1)


def _in_cycles(factors: Sequence[Factor]) -> list[str]:
    """The variables that, after the first slice, depend on their own present value through others."""
    number = {name: index for index, name in enumerate(dict.fromkeys(f.target for f in factors if f.target))}
    links = [
        (number[factor.target], number[read.name])
        for factor in factors
        if factor.target and (factor.clock is None or factor.positions[-1] > 0)
        for read in factor.reads
        if read.name in number and not read.lag
    ]
    graph = coo_array((np.ones(len(links)), np.array(links, int).reshape(-1, 2).T), shape=(len(number),) * 2)
    parts = connected_components(graph, connection="strong")[1]
    sizes = np.bincount(parts)
    return [name for name, index in number.items() if sizes[parts[index]] > 1]
