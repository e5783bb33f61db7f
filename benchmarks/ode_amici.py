"""AMICI, for the gradient of a log likelihood. It needs a C++ compiler."""

import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import amici
import numpy as np
import sympy
from amici.sim import sundials
from ode_peers import as_sbml


class Amici:
    """A model built for this processor, whose parameters without a prior are those of the conditions."""

    def __init__(self, model, outputs):
        self.free = np.array([name in model.free for name in model.parameters])
        self.folder, start = TemporaryDirectory(), time.perf_counter()
        tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # pip puts SWIG and CMake there
        with patch.dict(os.environ, PATH=tools, AMICI_CXXFLAGS="-march=native"):
            self.model = amici.SbmlImporter(as_sbml(model), from_file=False).sbml2amici(
                model.name,
                self.folder.name,
                fixed_parameters=[name for name in model.parameters if name not in model.free],
                observation_model=[
                    amici.MeasurementChannel(name, formula=_written_out(model, name)) for name in outputs
                ],
            )
        self.build_time = time.perf_counter() - start
        assert tuple(self.model.get_free_parameter_ids()) == model.free
        self.model.set_parameter_scale(sundials.ParameterScaling.ln)

    def solver(self, method, rtol, atol):
        """The adjoint's quadratures get the same tolerances as the rest; the far tighter defaults double its time.

        It also allocates a checkpoint for every step that it may take, so a low limit on steps makes it quicker.
        """
        solver = self.model.create_solver()
        solver.set_sensitivity_order(sundials.SensitivityOrder.first)
        solver.set_sensitivity_method(sundials.SensitivityMethod[method])
        solver.set_linear_solver(sundials.LinearSolver.KLU)
        solver.set_return_data_reporting_mode(sundials.RDataReporting.likelihood)
        solver.set_max_steps(1000 if method == "adjoint" else 100_000)
        for part in ("", "_fsa", "_b", "_quadratures"):
            getattr(solver, f"set_relative_tolerance{part}")(rtol)
            getattr(solver, f"set_absolute_tolerance{part}")(atol)
        return solver

    def gradients(self, parameters, times, data, sds):
        """A function of a solver that gives each run's gradient in the log parameters, looping in C++.

        The runs take the conditions of `data` and `sds`, by condition, output and time, in turn.
        """
        runs = []
        for index, values in enumerate(parameters):
            run = sundials.ExpData(self.model.get())
            run.set_timepoints(times)
            run.set_measurements(data[index % len(data)].T.ravel())
            run.set_noise_scales(sds[index % len(data)].T.ravel())
            run.free_parameters, run.fixed_parameters = np.log(values[self.free]), values[~self.free]
            runs.append(run)
        failed = np.full(self.free.sum(), np.nan)

        def solve(solver):
            results = sundials.run_simulations(self.model, solver, runs, failfast=False)
            return np.array([failed if result.ptr.status else result.ptr.sllh for result in results])

        return solve


def _written_out(model, name):
    """An output's formula in the states alone."""
    symbols = {name: sympy.Symbol(name) for name in (*model.states, *model.parameters)}
    for defined, own in model.definitions.items():
        symbols[defined] = sympy.sympify(str(own.formula), symbols)
    return str(sympy.sympify(str(model.outputs[name].formula), symbols))
