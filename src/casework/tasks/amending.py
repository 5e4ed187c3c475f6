"""Applying an amendment to a task's proposal, as far as the deciding process can check it.

The run's worker is the only one that is sure to have the classes, so it has the last word.
"""

import weakref
from collections.abc import Iterator
from typing import Any

from casework import codec
from casework.codec import fitting, patching, shapes
from casework.errors import Invalid
from casework.tasks.rows import TaskRow

WHAT = "the amendment"

# Finds again the classes that were defined inside a function.
_seen: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def describe(tree: Any, classes: dict[str, Any]) -> dict[str, Any]:
    """Describes a proposal's classes for processes that do not have them."""
    known = {name: classes[name] for name in labels(tree) if name in classes}
    _seen.update(known)
    namings = {name: patching.naming(cls) for name, cls in known.items()}
    shape = shape_of(tree, classes)
    return {
        "schema": shape.json_schema(by_alias=False) if shape.classes else None,
        "namings": {name: each for name, each in namings.items() if any(each.values())},
    }


def labels(tree: Any) -> Iterator[str]:
    if type(tree) is dict and "$" in tree and "class" in tree:
        yield tree["class"]
    if type(tree) in (dict, list):
        for part in tree.values() if type(tree) is dict else tree:
            yield from labels(part)


def shape_of(tree: Any, classes: dict[str, Any]) -> codec.Shape:
    return fitting.shape_like(codec.rebuild(tree, codec.ANY, classes, "the proposal", loose=True))


def loaded(tree: Any) -> dict[str, Any]:
    """Finds the tree's classes that this process has loaded."""
    found = {name: shapes.loaded(name) or shapes.standard(name) for name in set(labels(tree))}
    return {name: cls for name, cls in found.items() if cls}


def amend(proposal: Any, amendment: Any, classes: dict[str, Any]) -> Any:
    """Patches the proposal's tree. Raises `Invalid` if its classes refuse the new values."""
    from casework.codec.judging import judge  # pydantic is slow to import

    namings = {name: patching.naming(cls) for name, cls in classes.items()}
    patched = patching.patch(proposal, amendment, namings, WHAT)
    return judge(proposal, patched, shape_of(proposal, classes), classes, WHAT)


def outcome(row: TaskRow, amendment: codec.Snapshot | None, *, approved: bool) -> Any:
    """The tree of the amended proposal, or of the answer. Raises `Invalid` for a misfit."""
    content = codec.parse(row.content, row.name)
    tree, what = content.get("amendment", content["proposal"]), "the proposal"
    if "answer" in content and approved:
        if amendment is None:
            raise Invalid(f"{row.name} asks for an answer: give it as the amendment")
        tree, what = amendment.tree, "the answer"
        fitting.fit_untrusted(tree, content["answer"]["schema"], what)
    elif amendment is not None:
        _require_amendable(row, content)
        given = amendment.tree
        if content.get("arguments"):
            given = with_other_arguments(tree, given)
        tree, what = _amended(tree, given, amendment.classes, content["type"]), WHAT
    if approved and content.get("output"):
        fitting.fit_untrusted(tree, content["output"], what)
    return tree


def with_other_arguments(proposal: dict[str, Any], amendment: Any) -> Any:
    """A call's arguments are patched as fields are: one that is left out keeps its value."""
    if type(amendment) is not dict or "$" in amendment:
        raise Invalid(f"{WHAT} must be a mapping of the arguments to change")
    return proposal | amendment


def _require_amendable(row: TaskRow, content: dict[str, Any]) -> None:
    if content["proposal"] is None:
        raise Invalid(f"{row.name} has no proposal to amend")
    if content.get("bound"):
        raise Invalid(f"{row.name} approves exactly these arguments: to change them, deny it")
    if not row.amendable:
        raise Invalid(f"{row.name} is not amendable: approve it as it is, or deny it")


def _at_hand(proposal: Any) -> dict[str, Any]:
    return {name: cls for name in labels(proposal) if (cls := _seen.get(name))} | loaded(proposal)


def _amended(proposal: Any, given: Any, classes: dict[str, Any], described: dict[str, Any]) -> Any:
    if (found := _at_hand(proposal)).keys() == {*labels(proposal)}:
        return amend(proposal, given, classes | found)
    tree = patching.patch(proposal, given, described.get("namings", {}), WHAT)
    if not described["schema"] and type(codec.plain(proposal, WHAT)) in (dict, list):
        shape_of(proposal, {}).conform(codec.plain(tree, WHAT), WHAT)
    return fitting.fit_schema(tree, described["schema"], WHAT, unlike=proposal)
