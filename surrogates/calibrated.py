"""The surrogate of a calibration that has not been run yet, kept in the user's cache."""

import json
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError

from metamodel import Calibration, InputError, Parameter, Population
from metamodel.batches.fingerprint import file_digests, fingerprint
from metamodel.conversion.surrogate import Surrogate
from metamodel.diagnostics import DiagnosticWarning, failure_of
from metamodel.sampling.rounds import code_digest
from metamodel.store import Store
from surrogates.mixture import from_draws, restore


def calibrated(source: Calibration | Population, *, seed: int = 0, **origin: Any) -> Surrogate:
    """As `from_draws` of its fit with the default options."""
    problem = source.problem if isinstance(source, Population) else source.likelihood
    code = code_digest(), file_digests(sorted(Path(__file__).parent.glob("mixture*.py")))
    data = [own.digest for own in source.datasets] if isinstance(source, Calibration) else source.traces.cells
    key = fingerprint(problem.fingerprint(), source.model.fingerprint(), data, seed, sorted(origin.items()), code)
    store = Store.cache("calibrations")
    if entry := store.get(key):
        about, belief = json.loads(str(entry.pop("about"))), restore(entry)
        if failure := failure_of(belief.diagnostics):
            warnings.warn(failure, DiagnosticWarning, stacklevel=3)
        model = source.model._with_parameters({name: Parameter(**own) for name, own in about["parameters"].items()})
        return Surrogate(about["name"], model=model.replace(doc=about["doc"]), belief=belief)
    surrogate = from_draws(source.fit(seed=seed), seed=seed, **origin)
    assert surrogate.belief is not None
    with suppress(PydanticSerializationError, InputError):  # a prior that is code cannot be kept
        declared = surrogate.model.parameters.items()
        parameters = {name: own.model_dump(mode="json", exclude_none=True) for name, own in declared}
        about = {"name": surrogate.name, "doc": surrogate.model.doc, "parameters": parameters}
        store.put(key, {"about": json.dumps(about), **surrogate.belief.state()})
    return surrogate
