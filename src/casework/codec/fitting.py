"""Checking a value against a type whose code may be in another process."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

from casework.codec import hasty, secrets, shapes
from casework.codec.decoding import revealed, without_secrets
from casework.codec.encoding import encode
from casework.codec.shapes import Shape
from casework.errors import Invalid

_MOST_FAULTS = 20
_shape_of: Callable[[Any], Shape] = lru_cache(maxsize=256)(Shape)


def shape_like(value: Any) -> Shape:
    """The annotation that a value would have had: its class, or a list of its items' class."""
    classes = {type(item) for item in value} if type(value) is list else set()
    if len(classes) == 1 and shapes.family(*classes):
        return _shape_of(list[classes.pop()])  # type: ignore[misc]
    return _shape_of(type(value))


def fit(value: Any, shape: Shape | None, schema: dict[str, Any] | None, what: str) -> Any:
    """The value's tree, checked by the annotation if it is at hand, and else by its schema."""
    if shape is not None:
        tree = encode(shape.conform(value, what), None, what)
    else:
        tree = fit_schema(encode(value, None, what), schema, what)
    if any(secrets.is_mask(revealed(each, what)) for each in secrets.within(tree)):
        raise Invalid(f"{what} has a mask in place of a secret: give the secret itself")
    return tree


def fit_schema(tree: Any, schema: dict[str, Any] | None, what: str, unlike: Any = None) -> Any:
    """The tree, with what the schema calls a password made a secret.

    Faults that the tree `unlike` has too are the schema's, as when a field holds a subclass.
    """
    if not schema:
        return tree
    import jsonschema
    import referencing

    def errors_of(data: Any, of_class: Any, **options: Any) -> Iterator[Any]:
        # An empty registry, so that no reference in a stored schema is ever fetched.
        yield from of_class(schema, registry=referencing.Registry(), **options).iter_errors(data)

    stock, data = jsonschema.Draft202012Validator, _as_json(_without_roots(tree), what)
    known = [] if unlike is None else [*errors_of(_as_json(_without_roots(unlike), what), stock)]
    excused = {(error.json_path, error.validator) for error in known}
    checker = _checker(_MOST_FAULTS + len(known))
    errors = [e for e in errors_of(data, checker) if (e.json_path, e.validator) not in excused]
    if _gave_up(errors):  # its passwords cannot all be found then, so no value is quoted
        first = jsonschema.exceptions.best_match(errors[:1])
        rule = first.message if first.validator == "required" else f"it fails `{first.validator}`"
        raise Invalid(f"{what} does not fit its schema at {first.json_path[1:]}: {rule}, and more")
    passwords = jsonschema.FormatChecker(())
    passwords.checks("password")(lambda text: not isinstance(text, str))
    for path in _password_paths(errors_of(data, checker, format_checker=passwords)):
        tree = _with_secret(tree, path)
    _refuse(jsonschema.exceptions.best_match(errors), tree, what)
    return tree


@lru_cache(maxsize=8)
def _checker(most: int) -> Any:
    import jsonschema

    return hasty.limited(
        jsonschema.Draft202012Validator, most, lambda error: not [*_password_paths([error])]
    )


def _gave_up(errors: Any) -> bool:
    return any(error.validator == hasty.GAVE_UP or _gave_up(error.context) for error in errors)


def _password_paths(errors: Any) -> Iterator[list[Any]]:
    for error in errors:
        if error.validator == "format":
            yield list(error.absolute_path)
        yield from _password_paths(error.context)


def _with_secret(tree: Any, path: list[Any]) -> Any:
    if not path:
        return encode(secrets.wrap(tree), None, "a secret") if isinstance(tree, str) else tree
    tag = tree.get("$") if type(tree) is dict else None
    if tag == "object" and "RootModel" in tree.get("bases", ()):
        path = ["root", *path]
    if tag in ("object", "tuple"):
        return {**tree, "v": _with_secret(tree["v"], path)}
    if tag is not None:
        return tree
    changed = tree.copy()
    changed[path[0]] = _with_secret(tree[path[0]], path[1:])
    return changed


def fit_untrusted(tree: Any, schema: dict[str, Any], what: str) -> None:
    """For a schema that came as data and not from code, so its time must be bounded."""
    from casework.codec import matching

    try:
        _refuse(matching.first_error(schema, _as_json(tree, what)), tree, what)
    except matching.TooHard as refusal:
        raise Invalid(f"{what} cannot be checked against its schema: {refusal}") from None


def _refuse(error: Any, tree: Any, what: str) -> None:
    if error:
        place = f" at {error.json_path[1:]}" if error.absolute_path else ""
        cause = without_secrets(error.message, tree)
        raise Invalid(f"{what} does not fit its schema{place}: {cause}")


def _as_json(tree: Any, what: str) -> Any:
    import pydantic_core

    return pydantic_core.to_jsonable_python(as_numbers(revealed(tree, what)), bytes_mode="base64")


def _without_roots(tree: Any) -> Any:
    """A schema describes what a `RootModel` wraps."""
    if type(tree) is list:
        return list(map(_without_roots, tree))
    if type(tree) is not dict:
        return tree
    if tree.get("$") == "object" and "RootModel" in tree.get("bases", ()):
        return _without_roots(tree["v"]["root"])
    return {key: _without_roots(part) for key, part in tree.items()}


def as_numbers(value: Any) -> Any:
    """A schema for a float refuses text, which is what pydantic would make of a `Decimal`."""
    if isinstance(value, dict):
        return {_as_key(key): as_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_numbers(item) for item in value]
    return float(value) if isinstance(value, Decimal) and value.is_finite() else value


def _as_key(key: Any) -> Any:
    """pydantic can write neither a set nor a lone surrogate as a key."""
    if isinstance(key, str):
        return key.encode(errors="backslashreplace").decode()
    return ascii(key) if isinstance(key, frozenset | tuple) else key
