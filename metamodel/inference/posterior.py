"""The result of inference, whichever engine gave it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from metamodel.diagnostics import DiagnosticWarning, failure_of, marked
from metamodel.errors import InputError, unknown
from metamodel.formulas import Name
from metamodel.graph import Metamodel
from metamodel.inference import baselines, tables
from metamodel.inference.engines import solve
from metamodel.inference.joint import Joint
from metamodel.inference.labels import all_nodes, labelled
from metamodel.inference.marginals import Marginals
from metamodel.inference.restated import Restated
from metamodel.inference.solution import Diagnostic, Solution, counted

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

    from metamodel.backpropagation import Updated
    from metamodel.backpropagation.fit import Fit
    from metamodel.design import Ranking
    from metamodel.diagnosis import Diagnosis
    from metamodel.drawing import Drawing, Level
    from metamodel.report import Section


def infer(metamodel: Metamodel, seed: int, engine: str | None, check: bool, executor: Any) -> Posterior:
    """See `Metamodel.infer`."""
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"the seed must be a whole number, 0 or more, but is {seed!r:.60}.")
    if metamodel.converted:
        from metamodel.conversion.loop import infer_checked

        posterior = Posterior(metamodel, infer_checked(metamodel, seed, engine, check, executor))
    else:
        posterior = Posterior(metamodel, solve(metamodel.graph, seed, engine))
    posterior.options = {"seed": seed, "engine": engine, "check": check, "executor": executor}
    if posterior.solution.suspect and posterior.failure:
        warnings.warn(posterior.failure, DiagnosticWarning, stacklevel=3)
    return posterior


class Posterior:
    """The joint distribution of a metamodel's variables, given its couplers and evidence.

    A `variable` is ``"model.x"`` or ``model["x"]``. A `time` is one or several times on that variable's clock,
    each a number, a quantity such as ``"30 min"``, ``"first"`` or ``"last"``.
    """

    def __init__(self, metamodel: Metamodel, solution: Solution) -> None:
        self.metamodel, self.graph, self.solution = metamodel, metamodel.graph, solution
        self.engine = solution.engine
        self.after = solution.marginals
        """Every node's marginal, in the order of `graph.nodes`."""
        self.options: dict[str, Any] = {}
        """The arguments of the `infer` that gave it."""
        self.memo: dict[Any, Any] = {}
        """What analyses keep, to use again."""
        self._conflicts: dict[float, pd.DataFrame] = {}
        self._fits: dict[Any, Fit] = {}

    def __getstate__(self) -> dict[str, Any]:
        """An executor belongs to its process, and changes no result."""
        return vars(self) | {"options": {key: value for key, value in self.options.items() if key != "executor"}}

    @cached_property
    def before(self) -> Marginals:
        """Like `after`, for each surrogate alone."""
        return self._stated(baselines.alone(self.solution.graph))

    @cached_property
    def same_inputs(self) -> Marginals:
        """Like `after`, for each surrogate alone but under the inputs that it has in the metamodel."""
        return self._stated(baselines.under_same_inputs(self.fitted))

    @property
    def fitted(self) -> Solution:
        """The solution in the nodes of its own graph, in which fitted networks stand for the models that run."""
        return self.solution.inner if isinstance(self.solution, Restated) else self.solution

    def _stated(self, marginals: Marginals) -> Marginals:
        return marginals[self.solution.nodes] if isinstance(self.solution, Restated) else marginals

    def surrogates(self) -> pd.DataFrame:
        """For each output of a model that runs: its kind of surrogate, with the error and coverage at the posterior."""
        from metamodel.conversion.surrogate import score_table

        own = self.solution if isinstance(self.solution, Restated) else None
        table = score_table(own.learned if own else {})
        return self._marked(table.assign(spent=table["model"].map(own.spent if own else {})))

    @property
    def log_evidence(self) -> float:
        """The log density of the evidence given the agreements, which can be compared between metamodels."""
        return self.solution.log_evidence

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The checks of this result."""
        return self.solution.diagnostics

    @cached_property
    def failure(self) -> str:
        """A sentence that names the diagnostics that failed. Empty if none did."""
        return failure_of(self.diagnostics)

    def marginal(self, variable: str | Name, time: ArrayLike | None = None) -> Marginals:
        """A variable's distribution in each slice, with `mean`, `sd`, `quantile`, `pdf` and `cdf`."""
        return self.after[self.graph.nodes(variable, time)]

    def mean(self, variable: str | Name, time: ArrayLike | None = None) -> Any:
        """A variable's mean: a number if it is static or `time` is one, and otherwise an array."""
        return _plain(self.marginal(variable, time).mean)

    def sd(self, variable: str | Name, time: ArrayLike | None = None) -> Any:
        """A variable's sd, shaped like `mean`."""
        return _plain(self.marginal(variable, time).sd)

    def overlap(self, variable: str | Name, time: ArrayLike | None = None, *, same_inputs: bool = False) -> Any:
        """The integral of min(before, after), where *before* is the surrogate alone, or so under the same inputs."""
        nodes = self.graph.nodes(variable, time)
        return _plain(self.after[nodes].overlap((self.same_inputs if same_inputs else self.before)[nodes]))

    def probabilities(self, switch: str | Name) -> dict[str, float]:
        """The probability of each state of a switch."""
        name = switch.name if isinstance(switch, Name) else switch
        if name not in self.graph.switches:
            raise unknown("switch", name, self.graph.switches)
        states = np.array([states[name] for states in self.solution.states])
        return {state: float(self.after.weights[states == state].sum()) for state in self.graph.switches[name].states}

    def joint(self, *variables: str | Name | tuple[str | Name, ArrayLike]) -> Joint:
        """The joint distribution of any variables, each in all its slices or, as ``(variable, time)``, in some."""
        if not variables:
            raise InputError("a joint needs at least one variable.")
        chosen = [item if isinstance(item, tuple) else (item, None) for item in variables]
        parts = [(self.graph[variable], self.graph.nodes(variable, time).ravel()) for variable, time in chosen]
        labels = [(series.name, time) for series, nodes in parts for time in series.times[nodes - series.start]]
        nodes = np.concatenate([nodes for _, nodes in parts])
        index = pd.MultiIndex.from_tuples(labels, names=["variable", "time"])
        means, roots = self.after.means[:, nodes], self.solution.roots(nodes)
        return Joint(index, self.after.weights, means, roots, normal=not self.after.is_drawn)

    def draws(
        self, count: int = 1000, variables: str | Name | Iterable[str | Name] | None = None, *, seed: int = 0
    ) -> xr.Dataset:
        """Joint draws of one or some variables, by default all, and of the switches.

        Those of the exact engine are independent. The other engines hold 1,000 to 4,000, and repeat them.
        """
        count = counted("draws", count)
        variables = [variables] if isinstance(variables, str | Name) else variables
        chosen = self.graph.shown if variables is None else [self.graph[variable] for variable in variables]
        if not chosen:
            raise InputError("the list of variables is empty. Name some, or leave it out to draw all.")
        components, values = self.solution.draws(all_nodes(chosen), count, np.random.default_rng(seed))
        draws = labelled(self.graph, chosen, values, {"draw": np.arange(count)})
        for switch in self.graph.switches:
            draws[switch] = ("draw", np.array([states[switch] for states in self.solution.states])[components])
        return draws.assign_attrs({"failure": self.failure} if self.failure else {})

    def coupling(self, variable: str | Name, to: str | Name, time: ArrayLike | None = None) -> Any:
        """The paper's coupling coefficient: the slope of a variable's mean in the prior mean of another.

        If `to` is observed, it is the slope in the observed value. The prior of a random walk is that of its start.
        In a nonlinear metamodel it is the slope at the likeliest point.
        """
        name, factors = self.graph[to].name, self.solution.graph.factors
        moved = [f for f in factors if f.origin.kind == "evidence" and f.origin.variables == (name,)]
        slopes = self.solution.slopes([factors.index(factor) for factor in moved or self.solution.graph.prior(name)])
        return _plain(slopes[self.graph.nodes(variable, time)])

    def given(self, conditions: Mapping[str | Name, Any]) -> Posterior:
        """Condition on exact values of variables, or on states of switches. All that is not named is marginalised."""
        return self.metamodel.given(conditions).infer(**self.options)

    def marginals(self) -> pd.DataFrame:
        """Each variable in each slice: its mean, sd and quantiles, the same before coupling, and the overlaps."""
        return self._marked(tables.marginals(self))

    def parameters(self, time: tables.Slices = None) -> pd.DataFrame:
        """Each parameter, after and before. One with a value in each slice is read at `time`, by default the last."""
        return self._marked(tables.parameters(self, time))

    def switches(self) -> pd.DataFrame:
        """The probability of each state of each switch, after and before."""
        return self._marked(tables.switches(self))

    def out_of_range(self) -> pd.DataFrame:
        """The variables that have more than 5% of their posterior outside their physical range, in some slice."""
        return self._marked(tables.out_of_range(self))

    def conflicts(self, level: float = 0.05) -> pd.DataFrame:
        """A tested verdict on each coupler, data set and parameter, worst first.

        Where nothing is in conflict, the chance of any verdict ``conflict`` in the table is `level`.
        """
        from metamodel.conflicts import conflict_table

        if level not in self._conflicts:
            self._conflicts[level] = self._marked(conflict_table(self, level))
        return self._conflicts[level].copy()

    def measure_next(
        self, candidates: Any, *, about: Any = None, conflict: str | None = None, seed: int = 0
    ) -> Ranking:
        """Rank `Candidate` measurements, or variables mapped to their sds, by the information that each would give.

        That is `about` some variables, switches or models, by default all parameters; or about which side of a
        `conflict` is right, named by its `source` in `conflicts()`.
        """
        from metamodel.design import measure_next

        return measure_next(self, candidates, about, conflict, seed)

    def diagnose(self, level: float = 0.05) -> Diagnosis:
        """The distinct conflicts: the sides and times of each, and the parts whose removal resolves it.

        Where nothing is wrong it finds one with the chance `level`, which is also the chance that it misses the cause.
        """
        from metamodel.diagnosis import diagnose

        return diagnose(self, level)

    def information(self, sources: str | Iterable[str] | None = None, time: tables.Slices = None) -> pd.DataFrame:
        """What each parameter learned from each other model and data set: how it changes when that one is left out."""
        from metamodel.diagnosis import information

        return self._marked(information(self, sources, time))

    def sensitivity(
        self,
        variables: str | Name | Iterable[str | Name] = (),
        *,
        factors: Iterable[float] = (0.5, 2),
        couplers: str | Iterable[str] | None = None,
        level: float = 0.05,
    ) -> pd.DataFrame:
        """How the parameters, these `variables` and the verdicts change with each coupler's sd times each factor."""
        from metamodel.diagnosis import sensitivity

        return self._marked(sensitivity(self, variables, factors, couplers, level))

    def backpropagate(self, time: tables.Slices = None, *, draws: int = 1000, seed: int = 0) -> dict[str, Updated]:
        """Each input model with its parameters updated, jointly.

        A parameter with a value in each slice is read at `time`, by default the last.
        """
        from metamodel.backpropagation import backpropagate

        return backpropagate(self, time, draws, seed, self._fits)

    def plot(self, variable: str | Name, *, time: float | None = None, ax: Axes | None = None) -> Axes:
        """A variable before and after: its time course with bands or, if static or at one `time`, its density."""
        from metamodel.plots import plot_variable

        return plot_variable(self, variable, time=time, ax=ax)

    def draw(self, path: str | Path | None = None, *, level: Level | None = None) -> Drawing:
        """The coupling graph, as `Metamodel.draw` gives it, with the conflicts marked."""
        from metamodel.drawing import draw

        return draw(self, path, level=level)

    def report(self, path: str | Path, sections: Sequence[Section] = ()) -> None:
        """Write a self-contained HTML report, with any further `sections`."""
        from metamodel.report import Report

        Report(self, sections).write(path)

    def save(self, folder: str | Path, *, seed: int = 0, sections: Sequence[Section] = ()) -> None:
        """Write all that ``metamodel run`` writes. If that fails, earlier results in the folder stay whole."""
        from metamodel.files import save_results

        save_results(self, folder, seed=seed, sections=sections)

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        return marked(table, self.failure)

    def __repr__(self) -> str:
        size = f"{len(self.graph.shown)} variables, {self.engine} engine"
        return f"<Posterior of {self.metamodel.name}: {size}. {self.failure or 'Diagnostics passed.'}>"


def _plain(values: Any) -> Any:
    return float(values) if np.ndim(values) == 0 else np.array(values)
