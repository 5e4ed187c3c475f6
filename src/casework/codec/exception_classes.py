"""Which class a stored exception is rebuilt as, so that the same `except` clauses catch it."""

import sys
import weakref
from contextlib import suppress
from typing import Any

from casework.codec.shapes import label, loaded, subclasses

_BOTOCORE_MADE, _BOTOCORE_BASE = "botocore.errorfactory", "botocore.exceptions:ClientError"

# Tells apart classes that share a name because one function defined them twice.
_last_raised: weakref.WeakValueDictionary[tuple[str, ...], type] = weakref.WeakValueDictionary()
_stand_ins: weakref.WeakSet[type] = weakref.WeakSet()
_made: weakref.WeakValueDictionary[tuple[Any, ...], type] = weakref.WeakValueDictionary()
_others: weakref.WeakKeyDictionary[type, list[str]] = weakref.WeakKeyDictionary()


def describe(cls: type) -> dict[str, Any]:
    if cls not in _stand_ins:
        _last_raised[label(cls), *_lineage(cls)] = cls
    tree: dict[str, Any] = {"class": label(cls), "bases": _lineage(cls)}
    if cls.__module__ != "builtins":
        tree["ancestors"] = [label(base) for base in cls.__mro__[1:-2]]
        tree["nameless"] = loaded(label(cls)) is None
        if cls not in _others:  # so that none of them is later taken for this one, moved
            _others[cls] = sorted({*map(label, _namesakes(cls.__qualname__))} - {label(cls)})
        tree["others"] = _others[cls]
    return tree


def resolve(tree: dict[str, Any]) -> type | None:
    """The class, or else a stand-in under its nearest loaded bases.

    `None` if its module has lost it. It may have been renamed, and a clause that names it anew
    would not catch a stand-in.
    """
    module = tree["class"].partition(":")[0]
    if module == _BOTOCORE_MADE and (base := loaded(_BOTOCORE_BASE)):
        return _of_botocore(tree, base)
    if found := _find(tree):
        return found
    if "ancestors" not in tree or (module in sys.modules and not tree["nameless"]):
        return None
    known = [cls for cls in map(_exported, tree["ancestors"]) if cls]
    return stand_in(tree, [cls for cls in known if issubclass(cls, Exception)] or [Exception])


def stand_in(tree: dict[str, Any], bases: list[type]) -> type | None:
    """A subclass that has the stored name, and prints the stored message."""
    module, _, path = tree["class"].partition(":")
    message = tree["message"]
    members = {"__module__": module, "__qualname__": path, "__str__": lambda _: message}
    key = (tree["class"], message, *bases)
    if (cls := _made.get(key)) is None:
        with suppress(Exception):  # a class can refuse subclasses
            cls = _made[key] = type(path.rpartition(".")[2], tuple(dict.fromkeys(bases)), members)
            _stand_ins.add(cls)
    return cls


def _lineage(cls: type) -> list[str]:
    return [base.__name__ for base in cls.__mro__[1:-2]]


def _exported(stored: str) -> type | None:
    """A package that is loaded may hand out its classes lazily, as late as in the clause."""
    module, _, path = stored.partition(":")
    names = module.split(".")
    for depth in range(1, len(names)):
        if module not in sys.modules and (package := sys.modules.get(".".join(names[:depth]))):
            for name in (path, names[depth]):
                with suppress(Exception):
                    getattr(package, name)
    return loaded(stored)


def _find(tree: dict[str, Any]) -> type | None:
    stored = tree["class"]
    module, _, path = stored.partition(":")
    found = _exported(stored)
    if found and issubclass(found, BaseException):
        # A library may give a subclass the name of its base.
        alike = (cls for cls in (found, *_real_subclasses(found)) if label(cls) == stored)
        return next((cls for cls in alike if _lineage(cls) == tree["bases"]), found)
    if recent := _last_raised.get((stored, *tree["bases"])):
        return recent
    namesakes = [cls for cls in _namesakes(path) if label(cls) not in tree.get("others", ())]
    if same := [cls for cls in namesakes if cls.__module__ == module]:
        return next((cls for cls in reversed(same) if _lineage(cls) == tree["bases"]), same[-1])
    # Its file may have moved, or have been `__main__` in the process that raised it.
    moved = [cls for cls in namesakes if _lineage(cls) == tree["bases"]]
    return moved[0] if len(moved) == 1 else None


def _namesakes(path: str) -> list[type]:
    return [cls for cls in _real_subclasses(BaseException) if cls.__qualname__ == path]


def _real_subclasses(base: type) -> list[type]:
    return [cls for cls in dict.fromkeys(subclasses(base)) if cls not in _stand_ins]


def _of_botocore(tree: dict[str, Any], base: Any) -> type | None:
    """botocore makes a class such as `NoSuchKey` anew for each session, when it is first used.

    That can be in `except s3.exceptions.NoSuchKey`, with the rebuilt error already on its way.
    So the stand-in derives from all classes of that name, also from those that are made later.
    """
    if "__init_subclass__" not in vars(base):
        base.__init_subclass__ = classmethod(_adopt_stand_ins)
    namesakes = [cls for cls in _real_subclasses(base) if label(cls) == tree["class"]]
    return stand_in(tree, [*namesakes, base])


def _adopt_stand_ins(cls: Any, /, **_: Any) -> None:
    if cls.__module__ == _BOTOCORE_MADE and "__str__" not in vars(cls):
        for each in cls.__base__.__subclasses__():
            if each in _stand_ins and label(each) == label(cls):
                each.__bases__ = (cls, *each.__bases__)
