"""Checks CEL expressions, and converts the values that they read and give."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from casework import codec
from casework.codec import secrets
from casework.codec.decoding import without_secrets
from casework.graphs import cel_process, trees, values
from casework.graphs.cel_process import ExpressionError
from casework.graphs.trees import Tree

#: An expression without loops does work in proportion to what it reads, so this bounds it.
_MAX_INLINE_WEIGHT = 100_000
_TOKENS = re.compile(
    cel_process.SKIPPED
    + r"""
    | (?<!\w)(?<![\w)\]]\.)(?P<variable>value|input|config|nodes)\b
      (?P<path>(?:\.[A-Za-z_]\w*\b(?!\s*(?:\(|//))|\["[\w-]+"\]|\['[\w-]+'\])*)
    """,
    re.VERBOSE,
)
# Loops see a map's keys in an order of their own, and time zones differ between machines.
_UNPREDICTABLE = re.compile(
    r"\b(all|exists|exists_one|existsOne|map|filter|matches|get[A-Z]\w*)\s*(\(|//)"
)

_NUMBER = "$model"

Path = tuple[str, ...]


class Expression(NamedTuple):
    text: str
    #: Each mention of a variable, with the fields that follow it.
    paths: tuple[Path, ...]
    predictable: bool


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
        gives = cel_process.result_type(text)
    except ExpressionError as error:
        return f"it does not compile: {error}"
    if condition and gives not in ("BOOL", "DYN"):
        return f"a condition must be true or false, and this gives {gives.lower()}"
    return None


class Evaluation:
    """An expression with the part of the variables that it reads.

    CEL sees a model as a map. A map in the result that equals one becomes that model again. Where
    different models look alike, `numbered` gives each a further key to tell them apart.
    """

    def __init__(
        self, text: str, variables: Mapping[str, Tree], *, exact: bool, numbered: bool = False
    ) -> None:
        self._exact, self._numbered = exact, numbered
        self._models: list[Tree] = []
        self._secrets: list[Tree] = []
        self.read: dict[str, Any] = {}
        expression, weight = parse(text), 0
        # The longest first, so that a shorter path replaces what it covers.
        for path, mentions in sorted(Counter(expression.paths).items(), key=lambda p: -len(p[0])):
            weight += mentions * self._copy(path, variables, self.read)
        #: Whether it is quick and deterministic enough to evaluate in the workflow.
        self.inline = expression.predictable and weight <= _MAX_INLINE_WEIGHT

    def _copy(self, path: Path, source: Mapping[str, Tree], target: dict[str, Any]) -> int:
        """Copies what lies at the path, or as far as there are maps, and returns its size."""
        step, *rest = path
        if step not in source:
            return 0
        if rest and (fields := trees.fields(source[step])) is not None:
            return self._copy(tuple(rest), fields, target.setdefault(step, {}))
        target[step], size = self._for_cel(_as_json(self._noting_models(source[step])))
        return size

    def _noting_models(self, tree: Tree) -> Tree:
        if type(tree) is list:
            return [self._noting_models(item) for item in tree]
        if type(tree) is not dict:
            return tree
        if secrets.is_stored(tree):
            self._secrets.append(tree)
            return tree
        if "$" in tree and not trees.is_model(tree):
            return tree | {"v": self._noting_models(tree.get("v"))} if "v" in tree else tree
        parts = trees.fields(tree) or {}
        fields = {name: self._noting_models(item) for name, item in parts.items()}
        if not trees.is_model(tree):
            return fields
        self._models.append(tree)
        return tree | {"v": fields | {_NUMBER: len(self._models) - 1} if self._numbered else fields}

    def _for_cel(self, value: Any) -> tuple[Any, int]:
        """Also returns its size. Refuses values that the CEL library would silently change."""
        size = 1
        if isinstance(value, dict):
            pairs, size = self._for_cel([*value, *value.values()])
            value = dict(zip(pairs[: len(value)], pairs[len(value) :], strict=True))
        elif isinstance(value, list):
            items = [self._for_cel(item) for item in value]
            value, size = [item for item, _ in items], 1 + sum(size for _, size in items)
        elif isinstance(value, str):
            if values.NOT_TEXT.search(value):
                raise ExpressionError(
                    "it reads text with a NUL or a lone surrogate, which CEL would cut"
                )
            size += len(value)
        elif isinstance(value, Decimal) and not self._exact and values.is_float(value):
            value = float(value)
        elif isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise ExpressionError("it reads a whole number that does not fit CEL's 64 bits")
        return value, size

    def with_models(self, result: Any) -> Tree:
        """Raises `AmbiguousModel` if a map in the result could be one of several models."""
        return trees.of(self._restored(result) if self._exact else result, "its result")

    def without_leaks(self, answer: dict[str, Any]) -> Any:
        """The sandbox's answer as it may be journaled."""
        if "error" in answer:
            return answer | {"error": without_secrets(answer["error"], self._secrets)}
        return self._with_secrets(answer)

    def _with_secrets(self, part: Any) -> Any:
        """Text that holds a secret which the expression read is a secret too."""
        if self._secrets and isinstance(part, dict):
            return {key: self._with_secrets(item) for key, item in part.items()}
        if self._secrets and isinstance(part, list):
            return [self._with_secrets(item) for item in part]
        if isinstance(part, str) and any(text in part for text in self._secret_texts):
            return secrets.wrap(part)
        return part

    @cached_property
    def _secret_texts(self) -> set[str]:
        return {str(_as_json(secret)) for secret in self._secrets} - {""}

    def _restored(self, part: Any) -> Any:
        if isinstance(part, list):
            return [self._restored(item) for item in part]
        if not isinstance(part, dict) or not self._models:
            return self._with_secrets(part)
        if self._numbered:
            found = [self._models[part[_NUMBER]]] if _NUMBER in part else []
        else:
            found = self._by_json.get(_json_key(part), [])
        if any(other != found[0] for other in found):
            raise AmbiguousModel
        if found:
            return codec.Encoded(found[0])
        return {key: self._restored(item) for key, item in part.items()}

    @cached_property
    def _by_json(self) -> dict[str, list[Tree]]:
        found: dict[str, list[Tree]] = {}
        for model in self._models:
            found.setdefault(_json_key(_as_json(model)), []).append(model)
        return found


class AmbiguousModel(Exception):
    pass


def _as_json(tree: Tree) -> Any:
    return values.as_json(trees.plain(tree))


def _json_key(data: Any) -> str:
    return json.dumps(data, sort_keys=True, default=repr)
