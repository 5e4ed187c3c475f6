"""CEL conditions and transforms: what they read, and where it is safe to evaluate them."""

import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from casework.graphs import cel_process, values
from casework.graphs.cel_process import ExpressionError

#: An expression without loops does work in proportion to what it reads, so this bounds it.
_MAX_INLINE_WEIGHT = 100_000
_TOKENS = re.compile(
    r"""//.*
    | (?<!\w)[bB]?[rR](?:\"{3}[\s\S]*?\"{3}|'{3}[\s\S]*?'{3}|"[^"]*"|'[^']*')
    | \"{3}(?:\\.|[^\\])*?\"{3} | '{3}(?:\\.|[^\\])*?'{3} | "(?:\\.|[^\\"])*" | '(?:\\.|[^\\'])*'
    | (?<!\w)(?<![\w)\]]\.)(?P<variable>value|input|config|nodes)\b
      (?P<path>(?:\.[A-Za-z_]\w*\b(?!\s*(?:\(|//))|\["[\w-]+"\]|\['[\w-]+'\])*)
    """,
    re.VERBOSE,
)
# Loops see a map's keys in an order of their own, and time zones differ between machines.
_UNPREDICTABLE = re.compile(
    r"\b(all|exists|exists_one|existsOne|map|filter|matches|get[A-Z]\w*)\s*(\(|//)"
)

Path = tuple[str, ...]


class Expression(NamedTuple):
    text: str
    #: Each mention of a variable, with the fields that follow it.
    paths: tuple[Path, ...]
    predictable: bool

    def question(self, variables: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        """The part of the variables that it reads, and whether to evaluate it on the spot."""
        read: dict[str, Any] = {}
        weight = 0
        # The longest first, so that a shorter path replaces what it covers.
        for path, mentions in sorted(Counter(self.paths).items(), key=lambda each: -len(each[0])):
            weight += mentions * _copy(path, variables, read)
        return read, self.predictable and weight <= _MAX_INLINE_WEIGHT


@lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    paths = [
        (token["variable"], *re.findall(r"[\w-]+", token["path"]))
        for token in _TOKENS.finditer(text)
        if token["variable"]
    ]
    return Expression(text, tuple(paths), not _UNPREDICTABLE.search(text))


def fault(text: str, *, condition: bool) -> str | None:
    try:
        gives = cel_process.compiled(text).return_type().name()
    except ExpressionError as error:
        return f"it does not compile: {error}"
    if condition and gives not in ("BOOL", "DYN"):
        return f"a condition must be true or false, and this gives {gives.lower()}"
    return None


def _copy(path: Path, source: Mapping[str, Any], target: dict[str, Any]) -> int:
    """Copies what lies at the path, or as far as there are mappings, and returns its size."""
    step, *rest = path
    if step not in source:
        return 0
    item = source[step]
    if rest and type(item) is dict and type(next(iter(item), "")) is str:
        return _copy(tuple(rest), item, target.setdefault(step, {}))
    target[step], size = _for_cel(values.as_json(item))
    return size


def _for_cel(value: Any) -> tuple[Any, int]:
    """Refuses what the library would change without a word."""
    size = 1
    if isinstance(value, dict):
        pairs, size = _for_cel([*value, *value.values()])
        value = dict(zip(pairs[: len(value)], pairs[len(value) :], strict=True))
    elif isinstance(value, list):
        items = [_for_cel(item) for item in value]
        value, size = [item for item, _ in items], 1 + sum(size for _, size in items)
    elif isinstance(value, str):
        if values.NOT_TEXT.search(value):
            raise ExpressionError(
                "it reads text with a NUL or a lone surrogate, which CEL would cut"
            )
        size += len(value)
    elif isinstance(value, Decimal):
        if not values.is_float(value):
            raise ExpressionError("it reads a Decimal with more digits than CEL's numbers hold")
        value = float(value)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ExpressionError("it reads a whole number that does not fit CEL's 64 bits")
    return value, size
