"""The likelihood of measured values in each draw of a posterior."""

import numpy as np
import pandas as pd
from scipy import stats

from metamodel.formulas import Formula, Name, evaluate, substitute
from metamodel.graph import Factor, Graph
from metamodel.inference.marginals import Floats, quietly
from metamodel.inference.nonlinear.solution import DrawnSolution


@quietly
def log_likelihood(solution: DrawnSolution, points: pd.DataFrame, graph: Graph) -> Floats:
    """Of these values of the graph together. It is NaN if they are exact or read a window, which draws do not hold."""
    total = np.zeros(len(solution.values))
    scenarios = {tuple(scenario.states.values()): scenario.constants for scenario in graph.scenarios()}
    constants = [scenarios[tuple(states.values())] for states in solution.states]

    def read(factor: Factor, rows: np.ndarray, symbol: Name) -> Floats:
        if symbol.name == "time":
            return np.asarray(factor.times[rows])
        if (series := graph.series.get(symbol.name)) is None:
            return np.array([own[symbol.name] for own in constants])[solution.components, None]
        positions = series.start + factor.locate(series, symbol.lag)[rows]
        below, above = (solution.values[:, solution.columns[end(positions).astype(int)]] for end in (np.floor, np.ceil))
        return np.asarray(below + (above - below) * (positions % 1))

    def value(factor: Factor, rows: np.ndarray, formula: Formula) -> Floats:
        known = {str(index): read(factor, rows, symbol) for index, symbol in enumerate(factor.reads)}
        return np.asarray(evaluate(substitute(formula, lambda symbol: Name(str(factor.reads.index(symbol)))), known))

    for index, own in points.groupby("factor"):
        factor, rows = graph.factors[index], own.row.to_numpy()
        assert factor.values is not None
        sd = value(factor, rows, factor.sd)
        sd = sd if factor.sds is None else np.where(np.isnan(factor.sds[rows]), sd, factor.sds[rows])
        noise = {"laplace": stats.laplace, "student-t": stats.t(factor.freedom)}.get(factor.noise, stats.norm)
        each = noise.logpdf((factor.values[rows] - value(factor, rows, factor.mean)) / sd) - np.log(sd)
        total += factor.power * each.sum(axis=-1)
    return total
