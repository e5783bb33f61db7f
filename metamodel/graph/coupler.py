"""What every kind of coupler offers."""

from abc import abstractmethod
from collections.abc import Iterable

from metamodel.errors import Place
from metamodel.graph.factor import Factor
from metamodel.graph.scope import Scope
from metamodel.spec import Spec, Trust


class Coupler(Spec):
    """A way to join variables. Register a subclass under the entry point ``metamodel.couplers``.

    A subclass has a field `kind`, whose only value is the name that it is registered under.
    """

    name: str = ""
    """What reports call it, in place of its kind and variables."""
    doc: str = ""
    trust: Trust = 1.0
    """The weight of the information that flows back through it."""

    @abstractmethod
    def factors(self, scope: Scope, place: Place) -> Iterable[Factor]:
        """Its terms of the joint density, with `place` in their origins. Conditionals replace their target's own."""
