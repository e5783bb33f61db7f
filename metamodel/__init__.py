"""Bayesian metamodeling: couple separate models, infer jointly, and get each one back updated."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metamodel.backpropagation import Updated as Updated
    from metamodel.data import Dataset as Dataset
    from metamodel.errors import InputError as InputError
    from metamodel.graph import Evidence as Evidence
    from metamodel.graph import Metamodel as Metamodel
    from metamodel.inference import Posterior as Posterior
    from metamodel.networks import Clock as Clock
    from metamodel.networks import Network as Network
    from metamodel.networks import Switch as Switch
    from metamodel.networks import Variable as Variable
    from metamodel.study import Study as Study

# Each name is imported on first use, so that `metamodel --help` loads no heavy library.
_HOMES = {
    "Clock": "networks",
    "Dataset": "data",
    "Evidence": "graph",
    "InputError": "errors",
    "Metamodel": "graph",
    "Network": "networks",
    "Posterior": "inference",
    "Study": "study",
    "Switch": "networks",
    "Updated": "backpropagation",
    "Variable": "networks",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metamodel' has no attribute {name!r}")
    return getattr(import_module(f"metamodel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
