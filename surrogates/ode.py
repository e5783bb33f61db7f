"""An ODE as its own dynamic network, with nothing learned."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from metamodel.conversion.kind import Kind, State
from metamodel.conversion.task import Runs, Task
from metamodel.input_models.ode_base import OdeModel
from metamodel.networks import Variable
from surrogates.ode_solved import loosest_rtol, solved_variables


class OwnEquations(Kind):
    """The model's own equations. If no input varies, the solver runs them. Otherwise the network steps them."""

    rank: ClassVar[float] = 0
    learned: ClassVar[bool] = False

    def objection(self, task: Task) -> str:
        if not isinstance(task.model, OdeModel):
            return "the model is not an ODE"
        if task.clock is None or task.static:
            return "an ODE needs a clock"
        if not task.inputs:
            return ""
        from surrogates import ode_stepped

        return ode_stepped.objection(task)

    def fit(self, task: Task, runs: Runs, tolerance: Mapping[str, float], rng: np.random.Generator) -> State:
        if not task.inputs:
            return {"rtol": np.array(loosest_rtol(task, runs, tolerance))}
        from surrogates import ode_stepped

        return ode_stepped.fit(task, runs, tolerance, rng)

    def variables(self, task: Task, state: State) -> dict[str, Variable]:
        if not task.inputs:
            return solved_variables(task, float(state["rtol"]))
        from surrogates import ode_stepped

        return ode_stepped.variables(task, state)
