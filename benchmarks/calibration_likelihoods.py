"""The receptor likelihoods on other people's solvers, written apart from our own calibration."""

import time

import numpy as np
from ode_peers import RoadRunner, as_sbml
from ode_tasks import EGFR_DOSES, EGFR_OUTPUTS, EGFR_TIMES, egfr_data, gpcr_runs

from inputs import receptors
from metamodel import Reaction
from metamodel.formulas import evaluate
from metamodel.sampling.rounds import ROUGHNESS

TIGHT = 1e-8, 1e-8


def log_normal(predicted, measured, sd):
    return (-0.5 * ((predicted - measured) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))).sum(axis=1)


class Likelihood:
    """A function of rows of log10 parameters. A run that fails at the `tolerances` is repeated at tight ones."""

    def __init__(self, model, augmented, solver):
        self.names, self.solver, self.tolerances = list(model.free), solver(model), TIGHT
        self.lower, self.upper = np.log10([model.parameters[name].prior.support for name in self.names]).T
        self.initial = np.array([getattr(own.initial, "value", np.nan) for own in model.states.values()])
        off, on, kds = zip(*self.predicted, strict=True)
        self.off, self.on = ([self.names.index(name) for name in names] for names in (off, on))
        self.kds = np.log10(kds) if augmented else None

    def states(self, points, doses, times):
        """By point, dose, state and time. The dose is the last parameter, and any initial value that is no number."""
        constants = np.column_stack([(10**points).repeat(len(doses), axis=0), np.tile(doses, len(points))])
        initial = np.where(np.isnan(self.initial), constants[:, -1:], self.initial)
        found = self.solver(constants, initial, times, *self.tolerances)
        if (failed := np.isnan(found[:, 0, -1])).any():
            found[failed] = self.solver(constants[failed], initial[failed], times, *TIGHT)
        return found.reshape(len(points), len(doses), *found.shape[1:])

    def __call__(self, points):
        if not len(points):
            return np.zeros(0)
        with np.errstate(all="ignore"):
            total = self.of_courses(points)
        if self.kds is not None:
            total += log_normal(points[:, self.off] - points[:, self.on], self.kds, self.decades)
        return np.where(np.isnan(total), -np.inf, total)

    def tune(self, draws, exact):
        """Take the quickest tolerances that pass the check that our own must. Returns the seconds for one point."""
        adequate = {}
        for rtol in 10 ** np.arange(-7, -1.9, 0.5):
            before = len(adequate)
            for atol in rtol * np.array([1, 30, 1000]):
                self.tolerances, start = (rtol, atol), time.process_time()
                if np.sqrt(np.mean((self(draws) - exact) ** 2)) <= ROUGHNESS:
                    adequate[self.tolerances] = (time.process_time() - start) / len(draws)
            if len(adequate) == before:
                break
        self.tolerances = min(adequate, key=adequate.get)
        return adequate[self.tolerances]


class Gpcr(Likelihood):
    predicted, decades = [("koff", "kon", 101)], 0.8
    course = np.array([0, 0.35, 0.40, 0.36, 0.39, 0.33, 0.24, 0.17, 0.20])
    response = np.array([0.025, 0.146, 0.266, 0.497, 0.760, 1.001, 1.020, 1.029])

    def __init__(self, augmented, solver):
        model = receptors.gpcr()
        # AMICI wants the dose to be a parameter, and a reaction to list every species in its rate.
        reactions = [*model.reactions[:-1], Reaction("Ga -> Ga + G", rate=model.reactions[-1].flux)]
        listed = model.replace(inputs={}, parameters=model.parameters | {"L": 1000}, reactions=reactions)
        super().__init__(listed, augmented, solver)
        course, response = gpcr_runs(model, 1)
        self.times, self.doses = course.times.tolist(), response.inputs["L"]

    def of_courses(self, points):
        course = self.states(points, [1000.0], self.times)[:, 0, -1]
        response = self.states(points, self.doses, [60.0])[:, :, -1, 0] / course[:, [self.times.index(60)]]
        return log_normal(course / 10000, self.course, 0.015) + log_normal(response, self.response, 0.03)


class Egfr(Likelihood):
    _kds = {1: 37, 5: 6060, 9: 5.63, 10: 30700, 13: 0.135, 17: 7.8, 19: 22200, 21: 7.8}  # noqa: RUF012
    predicted, decades = [*((f"k{n}b", f"k{n}f", kd) for n, kd in _kds.items()), ("k12f", "k12b", 864)], 1.3

    def __init__(self, augmented, solver):
        super().__init__(model := receptors.egfr(), augmented, solver)
        # Each output is a sum of states, some of them divided by all the receptor.
        each = dict(zip(model.states, np.eye(len(model.states)), strict=True))
        for name, own in model.definitions.items():
            each[name] = evaluate(own.formula, each)
        sums = [evaluate(model.outputs[name].formula, each | {"receptor": 1.0}) for name in EGFR_OUTPUTS]
        self.sums = np.array([*sums, each["receptor"]])
        self.shares = [index for index, name in enumerate(EGFR_OUTPUTS) if name.endswith("EGFR")]
        data, sds = egfr_data()
        self.measured, self.times = np.isfinite(data), EGFR_TIMES.tolist()
        self.data, self.sds = data[self.measured], sds[self.measured]

    def of_courses(self, points):
        sums = self.sums @ self.states(points, EGFR_DOSES, self.times)
        sums[:, :, self.shares] /= sums[:, :, -1:]
        return log_normal(sums[:, :, :-1][:, self.measured], self.data, self.sds)


def roadrunner(linear_solver):
    return lambda model: RoadRunner(as_sbml(model), linear_solver)


class AmiciStates:
    """AMICI, called like `RoadRunner`."""

    name = "AMICI"

    def __init__(self, model):
        from amici.sim import sundials
        from ode_amici import Amici

        self.built, self.sundials = Amici(model, ()), sundials
        self.solver = self.built.solver("none", *TIGHT)
        self.solver.set_sensitivity_order(sundials.SensitivityOrder.none)
        self.solver.set_return_data_reporting_mode(sundials.RDataReporting.full)

    def __call__(self, constants, initial, times, rtol, atol):
        model, found = self.built.model, np.full((len(initial), len(times), initial.shape[1]), np.nan)
        self.solver.set_relative_tolerance(rtol), self.solver.set_absolute_tolerance(atol)
        self.solver.set_max_steps(20_000 if (rtol, atol) == TIGHT else 1000)  # a run that explodes ends soon
        model.set_timepoints(times)
        for states, values in zip(found, constants, strict=True):
            model.set_free_parameters(np.log(values[:-1])), model.set_fixed_parameters(values[-1:])
            if not (result := self.sundials.run_simulation(model, self.solver)).ptr.status:
                states[:] = result.x
        return found.transpose(0, 2, 1)
