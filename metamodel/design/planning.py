"""From a posterior and candidate measurements to their ranking."""

from typing import Any

from threadpoolctl import threadpool_limits

from metamodel.design.candidates import Candidates, Options, options
from metamodel.design.forecast import Forecast
from metamodel.design.normal import NormalForecast
from metamodel.design.ranking import Ranking
from metamodel.design.targets import targets
from metamodel.errors import InputError, at
from metamodel.inference import Posterior

TRUST = "It assumes two-way trust: behind a lower one, a model would learn less than this says."


def measure_next(
    posterior: Posterior, candidates: Candidates, about: Any = None, conflict: str | None = None, seed: int = 0
) -> Ranking:
    """See `Posterior.measure_next`."""
    if conflict is not None and about is not None:
        raise InputError("give 'about' or 'conflict', not both.")
    offered = options(posterior, candidates)
    with threadpool_limits(1, "blas"):
        forecast = _forecast(posterior, offered, about, conflict, seed)
        return Ranking(offered.each, forecast, conflict, posterior.failure, TRUST if posterior.graph.trust else "")


def _forecast(posterior: Posterior, offered: Options, about: Any, conflict: str | None, seed: int) -> Forecast:
    if conflict is not None:
        from metamodel.design.sides import SidesForecast

        with at("conflict"):
            return SidesForecast(posterior, str(conflict), offered)
    wanted = targets(posterior, about)
    if posterior.engine == "exact" and posterior.after.is_normal and not (wanted.states or offered.logs.any()):
        return NormalForecast(posterior.solution, wanted, offered)
    from metamodel.design.drawn import DrawnForecast

    return DrawnForecast(posterior, wanted, offered, seed)
