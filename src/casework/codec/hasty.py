"""Validators that give up early. A full list of faults takes a thousand times its input's size."""

from collections.abc import Callable, Iterator
from typing import Any

#: Parts of a core schema that hold values or describe output, and no further schema to validate by.
OPAQUE = ("default", "expected", "members", "metadata", "serialization", "custom_error_context")
_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")
#: The keywords of JSON Schema that go through a value's members.
_OVER_MEMBERS = ("items", "additionalProperties", "patternProperties", "propertyNames")
#: Stands in an error for the keyword, once the rest of a collection has been passed over.
GAVE_UP = "and more"


def failing_fast(part: Any) -> Any:
    """pydantic's core schema, with each collection refused at its first bad member."""
    if isinstance(part, list | tuple):
        return type(part)(map(failing_fast, part))
    if not isinstance(part, dict):
        return part
    if not isinstance(kind := part.get("type"), str):  # fields or choices by name
        return {key: failing_fast(each) for key, each in part.items()}
    made = {key: each if key in OPAQUE else failing_fast(each) for key, each in part.items()}
    return made | {"fail_fast": True} if kind in _COLLECTIONS else made


def limited(validator_class: Any, most: int, counts: Callable[[Any], bool] = lambda _: True) -> Any:
    """jsonschema's validator class, which leaves a collection after `most` errors that count."""
    from jsonschema import ValidationError, validators

    def limit(keyword: Callable[..., Any]) -> Callable[..., Iterator[Any]]:
        def errors(*arguments: Any) -> Iterator[Any]:
            left = most
            for error in keyword(*arguments) or ():
                yield error
                if (left := left - counts(error)) == 0:
                    yield ValidationError("it has too many faults", validator=GAVE_UP)
                    return

        return errors

    keywords = {name: limit(validator_class.VALIDATORS[name]) for name in _OVER_MEMBERS}
    return validators.extend(validator_class, keywords)  # type: ignore[no-untyped-call]
