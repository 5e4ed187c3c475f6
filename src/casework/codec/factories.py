"""Fields whose default comes from a factory, such as `date.today` or `uuid4`, in digests.

A digest has such a field's value, and the factory is not asked: it would answer differently
tomorrow. A recorded digest may lack the field all the same, if the class has gained it since, or
if it was recorded in format 1, which left out what equalled the factory's answer of the moment.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from itertools import combinations, islice, product
from typing import Any, TypeVar

from casework.codec.shapes import family, is_model

T = TypeVar("T")
#: Of an object, its field's name, and a function that says whether the factory now gives its value.
Rule = Callable[[Any, str, Callable[[], bool]], bool]

_MOST_GUESSES = 256

_rule: ContextVar[Rule | None] = ContextVar("rule", default=None)
# By the object's id: the defaults that decoding gave to fields which its record lacks.
_filled: dict[int, dict[str, Any]] = {}


def note_filled(built: Any, filled: dict[str, Any]) -> None:
    """These are drawn anew at each replay, so no digest may depend on them."""
    with suppress(TypeError):  # a class with slots
        weakref.finalize(built, _filled.pop, id(built), None)
        noted = _filled.setdefault(id(built), {})
        noted |= {name: item for name, item in filled.items() if _is_leaf(item)}


def note_defaults(digest: Callable[[], object]) -> None:
    """As `note_filled`, for each field in a digest that holds its factory's present answer."""

    def note(owner: Any, name: str, is_the_default: Callable[[], bool]) -> bool:
        if is_the_default():
            note_filled(owner, {name: getattr(owner, name)})
        return False

    _under(note, digest)


def still_filled(owner: Any) -> list[str]:
    """The fields that were noted, and have not been set since."""
    noted = _filled.get(id(owner), {})
    return [name for name, item in noted.items() if item is getattr(owner, name, None)]


def leaves_out(owner: Any, name: str, is_the_default: Callable[[], bool]) -> bool:
    if name in still_filled(owner):
        return True
    rule = _rule.get()
    return rule is not None and rule(owner, name, is_the_default)


def _is_leaf(value: Any) -> bool:
    """Whether it cannot have been changed in place."""
    return type(value).__hash__ is not None and family(type(value)) != "object"


def _under(rule: Rule, work: Callable[[], T]) -> T:
    token = _rule.set(rule)
    try:
        return work()
    finally:
        _rule.reset(token)


def as_given(digest: Callable[[], str]) -> str:
    """The digest without what factories drew. Only a model remembers which fields those are."""

    def is_drawn(owner: Any, name: str, _: object) -> bool:
        unset = is_model(type(owner)) and name not in owner.model_fields_set
        return unset and _is_leaf(getattr(owner, name))

    return _under(is_drawn, digest)


def recognises(recorded: str, digest: Callable[[], str], agrees: Callable[[], bool]) -> bool:
    """Whether a digest is the recorded one, once some fields with a factory are left out.

    `agrees` says whether the fields that the record holds still have their values.
    """
    seen: dict[tuple[type, str], dict[str, bool]] = defaultdict(dict)

    def as_drawn_now(owner: Any, name: str, is_the_default: Callable[[], bool]) -> bool:
        found = _under(lambda owner, name, check: check(), is_the_default)  # its parts go unseen
        seen[type(owner), name][_mark(owner, name)] = found
        return found

    if _under(as_drawn_now, digest) == recorded:
        return True
    if not seen or not agrees():
        return False

    def matches(guess: dict[tuple[type, str], set[str]]) -> bool:
        def rule(owner: Any, name: str, _: object) -> bool:
            return _mark(owner, name) in guess.get((type(owner), name), ())

        return _under(rule, digest) == recorded

    return any(map(matches, islice(_guesses(seen), _MOST_GUESSES)))


def _mark(owner: Any, name: str) -> str:
    """Tells one value of a field from another."""
    return repr(getattr(owner, name))


def _guesses(
    seen: dict[tuple[type, str], dict[str, bool]],
) -> Iterator[dict[tuple[type, str], set[str]]]:
    """The values to leave out of each field: first those near to none, or to today's defaults."""
    today = {field: {mark for mark in marks if marks[mark]} for field, marks in seen.items()}
    choices = {
        field: [set(marks), set(), *({mark} for mark in marks if len(marks) > 1)]
        for field, marks in seen.items()
    }
    for count in range(1, len(seen) + 1):
        for changed in combinations(seen, count):
            for start in (today, {}):
                others = ([c for c in choices[f] if c != start.get(f, set())] for f in changed)
                for chosen in product(*others):
                    yield start | dict(zip(changed, chosen, strict=True))


def agree(stored: Any, now: Any, *, may_grow: bool = False) -> bool:
    """Whether a stored tree is the present one, allowing for added fields and moved classes."""
    if type(stored) is not type(now):
        return False
    if type(stored) is list:
        return len(stored) == len(now) and all(map(agree, stored, now))
    if type(stored) is not dict:
        return bool(stored == now)
    if stored.get("$") == now.get("$") == "object":
        return agree(stored["v"], now["v"], may_grow=True)
    ignored = {"class", "secret"} if "$" in stored else set()
    compared, present = stored.keys() - ignored, now.keys() - ignored
    fits = compared <= present if may_grow else compared == present
    return fits and all(agree(stored[key], now[key]) for key in compared)
