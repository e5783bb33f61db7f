"""The surrogate of a calibration that has not been run yet, kept in the user's cache."""

import json
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import PydanticSerializationError

from metamodel import Calibration, InputError, Parameter, Population
from metamodel.batches.fingerprint import file_digests, fingerprint
from metamodel.conversion.surrogate import Surrogate
from metamodel.diagnostics import DiagnosticWarning, failure_of
from metamodel.sampling.rounds import code_digest
from metamodel.store import Store
from surrogates.mixture import restore
from surrogates.mixture_conversion import from_draws


def calibrated(source: Calibration | Population, *, seed: int = 0, **origin: Any) -> Surrogate:
    """As `from_draws` of its fit with the default options."""
    store, key = Store.cache("calibrations"), None
    with suppress(InputError):  # it has no fingerprint, or a prior of a family that cannot be found by name
        if entry := store.get(key := _key(source, seed, origin)):
            kept = _restored(source, entry)
            if kept.belief and (failure := failure_of(kept.belief.diagnostics)):
                warnings.warn(failure, DiagnosticWarning, stacklevel=3)
            return kept
    surrogate = from_draws(source.fit(seed=seed), seed=seed, **origin)
    assert surrogate.belief is not None
    with suppress(PydanticSerializationError, InputError):  # a prior that is code cannot be kept
        declared = surrogate.model.parameters.items()
        parameters = {name: own.model_dump(mode="json", exclude_none=True) for name, own in declared}
        about = {"name": surrogate.name, "doc": surrogate.model.doc, "parameters": parameters}
        entry = {"about": np.array(json.dumps(about)), **surrogate.belief.state()}
        surrogate = _restored(source, entry)  # so that what is kept of its conversion is found next time
        if key:
            store.put(key, entry)
    return surrogate


def _key(source: Calibration | Population, seed: int, origin: dict[str, Any]) -> str:
    """A model's fingerprint may leave out its name and its priors, on which no run depends."""
    problem, model = source.problem if isinstance(source, Population) else source.likelihood, source.model
    code = code_digest(), file_digests(sorted(Path(__file__).parent.glob("mixture*.py")))
    data = [own.digest for own in source.datasets] if isinstance(source, Calibration) else source.traces.cells
    declared = model.name, model.doc, [own.prior for own in source.declared.values()]
    return fingerprint(problem.fingerprint(), model.fingerprint(), declared, data, seed, sorted(origin.items()), code)


def _restored(source: Calibration | Population, entry: dict[str, Any]) -> Surrogate:
    about, belief = json.loads(str(entry["about"])), restore(entry)
    model = source.model._with_parameters({name: Parameter(**own) for name, own in about["parameters"].items()})
    return Surrogate(about["name"], model=model.replace(doc=about["doc"]), belief=belief)
