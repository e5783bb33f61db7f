"""The peer: a metamodel whose lags are all 1, as a state-space model for the Kalman smoother of statsmodels."""

from itertools import takewhile

import numpy as np
from statsmodels.tsa.statespace import kalman_filter, kalman_smoother

from metamodel.inference.rows import Rows

SETTINGS = {
    "conventional": (kalman_filter.FILTER_CONVENTIONAL, kalman_smoother.SMOOTH_CONVENTIONAL),
    "classical": (kalman_filter.FILTER_CONVENTIONAL, kalman_smoother.SMOOTH_CLASSICAL),
    "alternative": (kalman_filter.FILTER_CONVENTIONAL, kalman_smoother.SMOOTH_ALTERNATIVE),
    "univariate": (kalman_filter.FILTER_UNIVARIATE, kalman_smoother.SMOOTH_UNIVARIATE),
}
MEANS = kalman_smoother.SMOOTHER_STATE
MARGINALS = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV


class StateSpace:
    """The state is every variable. Building the matrices is left out of the peer's time."""

    def __init__(self, metamodel):
        graph = metamodel.graph
        self.names, self.slices = list(graph.series), graph.clock.count
        rows = Rows(graph)
        numbers = rows.numbers(graph.factors, next(graph.scenarios()).constants)

        def solved(time):
            """x = total @ (lagged @ previous + offsets + sds * noise), in one slice."""
            here = (rows.entry_row < rows.nodes) & (rows.entry_row % self.slices == time)
            row, node = rows.entry_row[here], rows.entry_node[here]
            weights = np.zeros((2, len(self.names), len(self.names)))
            weights[time - node % self.slices, row // self.slices, node // self.slices] = numbers.coefficients[here]
            # Within a slice the graph is acyclic, so this series ends. An inverse would lose the small scales.
            powers = (np.linalg.matrix_power(weights[0], power) for power in range(len(self.names)))
            total = sum(takewhile(np.any, powers))
            own = slice(time, rows.nodes, self.slices)
            return total, weights[1], numbers.offsets[own], numbers.sds[own]

        self.first_total, _, self.first_offsets, self.first_sds = solved(0)
        total, lagged, offsets, sds = solved(1)
        evidence = [factor for factor in graph.factors if factor.target is None]
        self.data = np.column_stack([factor.values for factor in evidence] or [np.full(self.slices, np.nan)])
        design = np.eye(len(self.names))[[self.names.index(factor.mean.name) for factor in evidence] or [0]]
        self.matrices = {
            "design": design,
            "obs_cov": np.diag([factor.sd.value**2 for factor in evidence] or [1.0]),
            "transition": total @ lagged,
            "state_intercept": total @ offsets,
            "selection": total,
            "state_cov": np.diag(sds**2),
        }

    def start(self, smoother):
        """Set the distribution of the first slice."""
        root = self.first_total * self.first_sds
        smoother.initialize_known(self.first_total @ self.first_offsets, root @ root.T)

    def smoothers(self, output):
        """The smoother in each of its settings, by name."""
        for name, (filter_method, smooth_method) in SETTINGS.items():
            smoother = kalman_smoother.KalmanSmoother(self.data.shape[1], len(self.names), **self.matrices)
            smoother.bind(self.data.copy())
            smoother.set_filter_method(filter_method)
            smoother.set_smooth_method(smooth_method)
            smoother.set_smoother_output(output)
            self.start(smoother)
            yield name, smoother


def smooth(smoother):
    """Means and variances, by variable and slice, through the public method with its optional copies turned off."""
    result = smoother.smooth(update_representation=False, update_filter=False)
    covariances = result.smoothed_state_cov
    return result.smoothed_state, None if covariances is None else covariances.diagonal().T


def smooth_privately(smoother):
    """The same from its compiled passes, which the private methods reach with no result object around them."""
    smoother._filter()
    result = smoother._smooth()
    return np.asarray(result.smoothed_state), np.asarray(result.smoothed_state_cov).diagonal().T
