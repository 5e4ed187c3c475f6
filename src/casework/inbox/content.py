"""Parses untrusted JSON strictly, and digests it so that a repeated request is recognised."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from casework.codec import values
from casework.errors import Invalid

_MAX_DEPTH = 100


class Malformed(Invalid):
    """The request cannot even be read."""


class _LongInteger(Invalid):
    """An integer beyond 2**53 - 1, which RFC 8785 cannot write."""


def parse(text: bytes | str, what: str, *, exact: bool = False) -> Any:
    """With `exact`, a number that a float would round becomes a `Decimal`."""
    try:
        value = values.load_strictly(text, _exact_number if exact else _number)
    except RecursionError:
        raise _too_deep(what) from None
    except ValueError as error:
        cause = str(error).partition(";")[0]  # the rest is advice on Python's settings
        raise Malformed(f"{what} is not valid JSON: {cause}") from None
    _check_depth(value, what)
    return value


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is too large")
    return number


def _exact_number(text: str) -> float | Decimal:
    rounded, exact = _number(text), values.exact_number(text)
    return rounded if Decimal(repr(rounded)) == exact else exact


def _check_depth(value: Any, what: str) -> None:
    level = [value]
    for _ in range(_MAX_DEPTH + 1):
        # By identity, or a value that holds itself twice would double at each level.
        nested = {id(each): each for each in level if isinstance(each, dict | list | tuple)}
        if not nested:
            return
        level = [
            member
            for each in nested.values()
            for member in (each.values() if isinstance(each, dict) else each)
        ]
    raise _too_deep(what)


def _too_deep(what: str) -> Malformed:
    return Malformed(f"{what} is nested more than {_MAX_DEPTH} levels deep, which is the limit")


def canonical(value: Any, what: str) -> bytes:
    """The RFC 8785 form."""
    import rfc8785

    _check_depth(value, what)
    try:
        return rfc8785.dumps(value)
    except rfc8785.IntegerDomainError:
        raise _LongInteger(f"{what} has an integer beyond 2**53 - 1: send it as text") from None
    except UnicodeError:
        cause = "a name holds a lone surrogate"
    except ValueError as error:
        cause = str(error)
    raise Invalid(f"{what} has no canonical JSON form, so a repeat could not be known: {cause}")


def digest(value: Any, what: str) -> str:
    """SHA-256 of the RFC 8785 form. Integers too long for that form are first written as text."""
    try:
        form = canonical(value, what)
    except _LongInteger:
        form = b"exact " + canonical(_spelled_out(value), what)
    return hashlib.sha256(form).hexdigest()


def _spelled_out(value: Any) -> Any:
    """Text is marked too, so that no text can pass for a long integer."""
    if isinstance(value, dict):
        return {name: _spelled_out(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled_out(member) for member in value]
    if isinstance(value, str):
        return "t" + value
    return f"n{int(value):x}" if isinstance(value, int) and abs(value) >= 2**53 else value


@contextmanager
def read_by_user_code(what: str) -> Iterator[None]:
    """Turns the errors of a `case=` function or a validator on untrusted input into `Invalid`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise Invalid(f"{what} could not be read: {type(error).__name__}: {error}") from error
