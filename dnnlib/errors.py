"""The error that users see, and the checks that raise it."""

import numbers
from collections.abc import Collection, Iterator
from contextlib import contextmanager

MAX_SEED = 2**32 - 1  # The range of numpy.random.RandomState.


class UserError(ValueError):
    """A problem that the user can fix. The message is one line and names the cause."""


class DivergedError(UserError):
    """Training reached values that are not finite."""


class MissingExtraError(UserError):
    """The error for an optional library that is not installed.

    It is no fault of a file's, so no file may be skipped for it.
    """


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into an error that names the extra which installs the library."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs the extra "{extra}": in QIREN\'s clone, run pip install ".[{extra}]"'
        ) from error


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UserError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_integer(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise UserError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def check_number(name: str, value: object, low: float, high: float) -> None:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise UserError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")


def is_out_of_memory(error: Exception) -> bool:
    """Whether the error is a failed allocation.

    torch reports one as a RuntimeError, of a class of its own only on a GPU.
    """
    phrases = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(text in str(error) for text in phrases)
