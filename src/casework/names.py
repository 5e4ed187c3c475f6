"""Validation of ids, names, business keys, numbers and notes."""

import os
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import islice
from typing import TypeVar
from zoneinfo import ZoneInfo

from casework.clock import system_clock
from casework.errors import Invalid

MAX_NAME_BYTES = 512
MAX_NOTE_BYTES = 16_384
MAX_KEYS = 100
MAX_NAMES = 1000
MAX_APPROVERS = 100

Choice = TypeVar("Choice", bound=str)
Keys = Mapping[str, str] | Iterable[tuple[str, str]]
Pairs = tuple[tuple[str, str], ...]


def check_name(name: str, what: str, limit: int = MAX_NAME_BYTES) -> str:
    if not isinstance(name, str):
        raise Invalid(f"{what} must be text, not {type(name).__name__}")
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise Invalid(f"{what} holds a lone surrogate, which is not text") from None
    if size > limit:
        raise Invalid(f"{what} is {size:,} bytes; the limit is {limit:,}", size=size, limit=limit)
    if not name.strip():
        raise Invalid(f"{what} is blank")
    if "\0" in name:
        raise Invalid(f"{what} holds a NUL character")
    return str.__str__(name)


def check_optional_name(name: str | None, what: str, limit: int = MAX_NAME_BYTES) -> str | None:
    return None if name is None else check_name(name, what, limit)


def check_names(names: Iterable[str], what: str) -> tuple[str, ...]:
    """Accepts one name or many. A bare string is one name, and not a list of letters."""
    if not isinstance(names, Iterable):
        raise Invalid(f"{what} must be a list of names, not {type(names).__name__}")
    listed = [names] if isinstance(names, str) else list(islice(names, MAX_NAMES + 1))
    if len(listed) > MAX_NAMES:
        raise Invalid(f"{what} lists more than {MAX_NAMES:,} names, which is the limit")
    return tuple(dict.fromkeys(check_name(name, f"a name in {what}") for name in listed))


def check_choice(given: object, choices: Iterable[Choice], what: str) -> Choice:
    for choice in (known := list(choices)):
        if choice == given:
            return choice
    raise Invalid(f"{what} must be one of {', '.join(known)}, not {given!r:.80}")


def check_amount(amount: Decimal | float, what: str) -> Decimal:
    if isinstance(amount, bool) or not isinstance(amount, Decimal | int | float):
        raise Invalid(f"{what} must be a number, not {type(amount).__name__}")
    exact = Decimal(repr(amount) if isinstance(amount, float) else amount)
    if not exact.is_finite() or not 0 <= exact < 10**18:
        raise Invalid(f"{what} must be at least 0 and below 10**18")
    return exact


def check_version(version: int | str | None) -> str | None:
    if version is None:
        return None
    return check_name(str(version) if type(version) is int else version, "the version", 64)  # type: ignore[arg-type]


def queue_of(workflow: str, version: str | None) -> str:
    return workflow if version is None else f"{workflow}@{version}"


def check_count(count: int, what: str, least: int, most: int) -> int:
    if isinstance(count, bool) or not isinstance(count, int) or not least <= count <= most:
        raise Invalid(f"{what} must be a whole number from {least} to {most:,}, not {count!r}")
    return count


def check_keys(keys: Keys | None) -> Pairs:
    """Business keys as pairs, in the order given and each once."""
    if keys is None:
        return ()
    shape = 'keys must be a mapping such as {"invoice": "INV-7"}, or pairs'
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise Invalid(shape)
    pairs: dict[tuple[str, str], None] = {}
    for pair in keys.items() if isinstance(keys, Mapping) else keys:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Invalid(shape)
        namespace = check_name(pair[0], "a key's namespace")
        pairs[namespace, check_name(pair[1], f"the value of key {namespace!r}")] = None
        if len(pairs) > MAX_KEYS:
            raise Invalid(f"there are more than {MAX_KEYS} keys, which is the limit")
    return tuple(pairs)


def check_zone(tz: str | ZoneInfo) -> ZoneInfo:
    try:
        return tz if isinstance(tz, ZoneInfo) else ZoneInfo(check_name(tz, "the time zone"))
    except (LookupError, ValueError, OSError):
        raise Invalid(f"{tz!r} is not a time zone: use a name such as 'Europe/Berlin'") from None


def new_id() -> str:
    """Makes an id that starts with the time, so that new rows cluster at the end of an index."""
    return f"{system_clock():013x}{os.urandom(6).hex()[:11]}"


def storable(text: str) -> str:
    """Any text, such as an exception's message, cut and escaped to fit a text column."""
    return text[:MAX_NOTE_BYTES].encode(errors="backslashreplace").decode().replace("\0", "\\0")


def fold_ascii(text: str) -> str:
    """What `lower` makes of a stored text in both databases, whatever the server's locale."""
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")
