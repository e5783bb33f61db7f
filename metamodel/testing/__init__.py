"""The contracts that plugins must meet, and that the built-in kinds do. They suit any test runner."""

from metamodel.testing.contract import ContractError
from metamodel.testing.couplers import check_coupler
from metamodel.testing.models import check_model
from metamodel.testing.samplers import check_sampler, check_sampler_seed
from metamodel.testing.surrogates import check_surrogate

__all__ = ["ContractError", "check_coupler", "check_model", "check_sampler", "check_sampler_seed", "check_surrogate"]
