"""Any continuous distribution of SciPy's as a prior."""

import math
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from metamodel.errors import InputError, at, unknown
from metamodel.priors.base import Floats, Prior, Tails


class ScipyPrior(Prior):
    """The distribution of this `name` in `scipy.stats`, with its shapes, ``loc`` and ``scale`` as `arguments`."""

    family: ClassVar[str] = "scipy"
    positional = ("name", "arguments")

    name: str
    arguments: dict[str, Annotated[float, Field(allow_inf_nan=True)]] = Field(default_factory=dict)

    @classmethod
    def of(cls, frozen: Any, *, lower: float | None = None, upper: float | None = None) -> Self:
        """The prior for a frozen distribution, such as ``scipy.stats.gamma(2, scale=3)``."""
        family = getattr(frozen, "dist", None)
        if family is None or type(family) is not type(_families().get(getattr(family, "name", ""))):
            raise InputError(
                f"a {type(family or frozen).__name__} cannot be a prior. "
                "Give a continuous distribution of scipy.stats with its numbers, such as gamma(2, scale=3)."
            )
        arguments = dict(zip(_argument_names(family), frozen.args, strict=False)) | frozen.kwds
        return cls(name=frozen.dist.name, arguments=arguments, lower=lower, upper=upper)

    @cached_property
    def _frozen(self) -> Any:
        if (family := _families().get(self.name)) is None:
            with at("name"):
                raise unknown("continuous SciPy distribution", self.name, _families())
        names = _argument_names(family)
        with at("arguments"):
            for name in self.arguments.keys() - names:
                raise unknown("argument", name, names)
            if missing := [name for name in names[:-2] if name not in self.arguments]:
                raise InputError(f"{self.name} needs {' and '.join(missing)}. Add what is missing.")
            if math.isnan((frozen := family(**self.arguments)).support()[0]):
                raise InputError(f"{self.name} is not defined for {self.arguments}. See scipy.stats.{self.name}.")
        return frozen

    @cached_property
    def _range(self) -> tuple[float, float]:
        low, high = self._frozen.support()
        return float(low), float(high)

    def _log_density(self, x: Floats) -> Floats:
        return np.asarray(self._frozen.logpdf(x))

    def _log_tails(self, x: Floats) -> Tails:
        return self._frozen.logcdf(x), self._frozen.logsf(x)

    def _points(self, below: Floats, above: Floats) -> Tails:
        # Some families invert by a search for each point, so NaN spares them the tail that is not used.
        unused = np.where(below <= above, 0, np.nan), np.where(below <= above, np.nan, 0)
        return self._frozen.ppf(np.exp(below + unused[0])), self._frozen.isf(np.exp(above + unused[1]))


def _families() -> dict[str, Any]:
    from scipy import stats

    return {name: family for name, family in vars(stats).items() if isinstance(family, stats.rv_continuous)}


def _argument_names(family: Any) -> list[str]:
    return [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
