"""The functions that read the clock or draw by chance, known by name so that none is imported."""

import random
from datetime import date
from functools import partial
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

import msgspec

_CLOCK = "use ctx.now(), or move it into a step"
_UUID = "use ctx.uuid(), or move it into a step"
_CHANCE = "use ctx.random() or random.Random(ctx.random()), or move it into a step"

_FUNCTIONS = {
    "time": (_CLOCK, "time time_ns monotonic monotonic_ns clock_gettime clock_gettime_ns"),
    "django.utils.timezone": (_CLOCK, "now"),
    "pendulum": (_CLOCK, "now today tomorrow yesterday"),
    "arrow.factory": (_CLOCK, "now utcnow"),
    "uuid": (_UUID, "uuid1 uuid4 uuid6 uuid7"),
    "secrets": (_CHANCE, "randbelow token_bytes token_hex token_urlsafe"),
    "posix": (_CHANCE, "urandom getrandom"),
    "django.utils.crypto": (_CHANCE, "get_random_string"),
}
_ADVICE = {
    (module, name): advice
    for module, (advice, names) in _FUNCTIONS.items()
    for name in names.split()
}
# These fall back on the clock, or on chance, when they get no more than so many arguments.
_BY_DEFAULT = {
    **dict.fromkeys([("time", name) for name in ("gmtime", "localtime", "ctime")], (0, _CLOCK)),
    ("time", "asctime"): (0, _CLOCK),
    ("time", "strftime"): (1, _CLOCK),
    ("django.utils.timezone", "localtime"): (0, _CLOCK),
    ("django.utils.timezone", "localdate"): (0, _CLOCK),
    ("random", "Random"): (0, _CHANCE),
    ("numpy.random", "default_rng"): (0, _CHANCE),
}
_SHARED_RANDOM = random.random.__self__  # type: ignore[attr-defined]


class Source(NamedTuple):
    name: str
    advice: str

    @property
    def complaint(self) -> str:
        return f"calls {self.name}(), which gives another answer in every replay"


UNSEEDED = Source("random.Random", _CHANCE)


def of_function(function: Any, arguments: int | None = None) -> Source | None:
    """`arguments` is how many it is called with, if that is known."""
    if (kind := type(function)) is partial:
        return of_function(function.func)
    known = kind in (FunctionType, BuiltinFunctionType, MethodType) or issubclass(kind, type)
    if not (known or kind.__name__ == "cython_function_or_method"):
        return None
    module, name = str(getattr(function, "__module__", "")), function.__name__
    if module.startswith("numpy.random"):
        module = "numpy.random"
    most, advice = _BY_DEFAULT.get((module, name), (-1, ""))
    if arguments is not None and arguments <= most:
        return Source(f"{module}.{name}", advice)
    if arguments is not None and issubclass(kind, type(msgspec.Struct)):
        return _of_struct(function, arguments)
    return _source(module, name, getattr(function, "__self__", None))


def struct_factories(cls: Any) -> list[Any]:
    return [each.factory for each in cls.__struct_defaults__ if hasattr(each, "factory")]


def _of_struct(cls: Any, arguments: int) -> Source | None:
    """Given only the fields that it requires, it uses every factory."""
    optional = [each for each in cls.__struct_defaults__ if each is not msgspec.NODEFAULT]
    if arguments > len(cls.__struct_fields__) - len(optional):
        return None
    return next(filter(None, map(of_function, struct_factories(cls))), None)


def of_frame(frame: FrameType) -> Source | None:
    module = frame.f_globals.get("__name__", "")
    if module != "random" and module not in _FUNCTIONS:
        return None
    name, values = frame.f_code.co_name, frame.f_locals
    if (module, name) in _BY_DEFAULT and values.get("value") is None:
        return Source(f"{module}.{name}", _CLOCK)
    return _source(module, name, values.get("self"))


def _source(module: str, name: str, owner: Any) -> Source | None:
    kind = type(owner)
    if issubclass(kind, type) and issubclass(owner, date):
        is_read = name in ("now", "utcnow", "today")
        return Source(f"{owner.__name__}.{name}", _CLOCK) if is_read else None
    if (owner is _SHARED_RANDOM or kind is random.SystemRandom) and name != "__init__":
        return Source(f"random.{name}", _CHANCE)
    if kind.__name__ == "RandomState" and kind.__module__.startswith("numpy"):
        return Source(f"numpy.random.{name}", _CHANCE) if _is_numpys_own(owner) else None
    advice = _ADVICE.get((module, name))
    return Source(f"{module.replace('posix', 'os')}.{name}", advice) if advice else None


def _is_numpys_own(state: Any) -> bool:
    import numpy

    return state is getattr(numpy.random.rand, "__self__", None)
