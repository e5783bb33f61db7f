"""A model of which only the declarations are at hand."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from metamodel.errors import InputError
from metamodel.input_models.batch import Batch, Outcome
from metamodel.input_models.simulator import Simulator


class Declared(Simulator):
    """It stands behind a surrogate that was loaded without its model, or made from draws."""

    if TYPE_CHECKING:

        def __init__(self, name: str, **fields: Any) -> None: ...

    def run(self, batch: Batch) -> Outcome:
        raise InputError(f"{self.name} would have to run, but only its surrogate is here. Give that its 'model'.")

    def write(self, path: str | Path) -> None:
        """Write the values of its parameters, as a network."""
        from metamodel.networks import Network, Variable

        variables = {
            name: Variable(mean=own.nominal, sd=0, static=True, role="parameter", unit=own.unit, doc=own.doc)
            for name, own in self.parameters.items()
        }
        Network(self.name, doc=self.doc, variables=variables).write(path)
