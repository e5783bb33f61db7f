"""How a contract says that it is broken."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from metamodel.errors import InputError


class ContractError(AssertionError):
    """A plugin does not do what the framework relies on."""


def require(holds: object, fault: str) -> None:
    """Unlike ``assert``, this also works under ``python -O``."""
    if not holds:
        raise ContractError(fault)


def require_refusal(what: str, call: Callable[[], object], naming: str = "") -> None:
    """Bad input must give an `InputError`, which is the only error that users see without a traceback."""
    try:
        call()
    except InputError as error:
        require(naming in str(error), f"it refuses {what}, but does not say {naming!r}: {error}")
    except Exception as error:
        raise ContractError(f"it answers {what} with {error!r}. Raise an InputError.") from error
    else:
        raise ContractError(f"it accepts {what}. Raise an InputError.")


@contextmanager
def checking(subject: str) -> Iterator[None]:
    """Put the subject in front of any fault. An error where none is due is a fault too."""
    try:
        yield
    except ContractError as error:
        raise ContractError(f"{subject}: {error}") from error.__cause__
    except Exception as error:
        raise ContractError(f"{subject}: it raises {type(error).__name__}: {error}") from error
