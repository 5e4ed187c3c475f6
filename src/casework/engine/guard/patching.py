"""Wrapping a library's method, now if the library is loaded, and otherwise when it is."""

import gc
from collections.abc import Callable
from types import ModuleType
from typing import Any

Function = Callable[..., Any]


def wrap(target: str, wrapper_of: Callable[[Function], Function]) -> None:
    """`target` is `module:Class.method` or `module:function`."""
    import wrapt

    module, _, path = target.partition(":")
    class_name, _, name = path.rpartition(".")

    def apply(loaded: ModuleType) -> None:
        owner = getattr(loaded, class_name, None) if class_name else loaded
        original = getattr(owner, name, None)
        if original is None:  # another version of the library
            return
        if class_name and getattr(original, "__self__", None) is owner:
            _put(owner, name, classmethod(wrapper_of(original.__func__)))
        else:
            _put(owner, name, wrapper_of(original))

    wrapt.register_post_import_hook(apply, module)


def _put(owner: Any, name: str, value: Any) -> None:
    try:
        setattr(owner, name, value)
    except TypeError:
        # A class written in C. Only this reaches its instances that exist already.
        import ctypes

        gc.get_referents(owner.__dict__)[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
