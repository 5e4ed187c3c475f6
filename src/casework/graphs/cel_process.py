"""Evaluates CEL, with exact decimals and arithmetic that mixes integers and doubles.

Run as a program, it does so under limits on time and memory, which the library cannot set itself.
It imports nothing of casework, so that it starts quickly and small.
"""

import decimal
import json
import math
import operator
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial
from itertools import product
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped]

VARIABLES = ("value", "input", "config", "nodes")
MAX_SECONDS = 2
MAX_MEMORY = 512 * 1024 * 1024
MAX_RESULT = 16 * 1024 * 1024
OUT_OF_MEMORY = f"it needs more than {MAX_MEMORY >> 20} MiB of memory"

#: Matches a comment or a string, in which nothing is a name or a number.
SKIPPED = r"""//.*
    | (?<!\w)[bB]?[rR](?:\"{3}[\s\S]*?\"{3}|'{3}[\s\S]*?'{3}|"[^"]*"|'[^']*')
    | \"{3}(?:\\.|[^\\])*?\"{3} | '{3}(?:\\.|[^\\])*?'{3} | "(?:\\.|[^\\"])*" | '(?:\\.|[^\\'])*'
"""
_REWRITTEN = re.compile(
    SKIPPED
    + r"""| (?<![\w.])(?: (?P<double>\d*\.\d+(?:[eE][+-]?\d+)? | \d+[eE][+-]?\d+)
                        | (?P<function>type|decimal|round)\s*\( ) | [()]""",
    re.VERBOSE,
)
# These operators take no overloads, so the compiled form is made to call others. A function's name
# is written there after its field's tag and its length, which must stay the same.
_RENAMED = {
    b"\x12\x04_==_": b"\x12\x04_eq_",
    b"\x12\x04_!=_": b"\x12\x04_ne_",
    b"\x12\x03@in": b"\x12\x03_in",
}

# The library takes no new types, so a decimal is a map from one of these keys to its digits, or to
# a quotient such as 10/3. The second marks a number that is to end as a double. They are random,
# so that no expression can write one.
_DECIMAL, _DOUBLE = (int.from_bytes(os.urandom(7)) for _ in range(2))
_MAX_DIGITS = 1000
_EXACT = decimal.Context(
    prec=_MAX_DIGITS,
    Emax=_MAX_DIGITS,
    Emin=-_MAX_DIGITS,
    traps=[decimal.Inexact, decimal.InvalidOperation, decimal.Overflow],
)

Exact = Decimal | Fraction


class ExpressionError(Exception):
    pass


# Exact numbers


def _is_boxed(value: Any) -> bool:
    return type(value) is dict and value.keys() in ({_DECIMAL}, {_DOUBLE})


def _is_decimal(value: Any) -> bool:
    return type(value) is dict and _DECIMAL in value


def _exact(value: Any) -> Exact:
    if _is_boxed(value):
        [text] = value.values()
        return Fraction(text) if "/" in text else Decimal(text)
    if type(value) not in (int, float):
        raise ExpressionError("it uses a map where a number is needed")
    return Decimal(repr(value))


def _boxed(number: Exact, key: int = _DECIMAL) -> dict[int, str]:
    if isinstance(number, Fraction):
        if max(abs(number.numerator), number.denominator) >= 10**_MAX_DIGITS:
            raise ExpressionError(f"a number in it has more than {_MAX_DIGITS:,} digits")
        with suppress(decimal.Inexact):
            number = _EXACT.divide(number.numerator, number.denominator)
    elif not number.is_finite() or abs(number.adjusted()) > _MAX_DIGITS:
        raise ExpressionError(f"a decimal in it is not finite, or has over {_MAX_DIGITS:,} digits")
    return {key: str(number)}


def _calculate(operation: Callable[[Any, Any], Any], *operands: Any) -> dict[int, str]:
    one, other = map(_exact, operands)
    if operation is operator.truediv and not other:
        raise ExpressionError("divide by zero")
    key = _DECIMAL if any(map(_is_decimal, operands)) else _DOUBLE
    if isinstance(one, Decimal) and isinstance(other, Decimal):  # which keeps 3.30 from being 3.3
        with decimal.localcontext(_EXACT), suppress(decimal.DecimalException):
            return _boxed(operation(one, other), key)
    return _boxed(operation(Fraction(one), Fraction(other)), key)


def _compare(operation: Callable[[Any, Any], bool], one: Any, other: Any) -> bool:
    return operation(_exact(one), _exact(other))


def _equal(one: Any, other: Any) -> bool:
    if _is_boxed(one) or _is_boxed(other):
        numbers = all(_is_boxed(each) or type(each) in (int, float) for each in (one, other))
        return numbers and _exact(one) == _exact(other)
    if type(one) is type(other) is dict:
        return one.keys() == other.keys() and all(_equal(one[key], other[key]) for key in one)
    if type(one) is type(other) is list:
        return len(one) == len(other) and all(map(_equal, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def _decimal(value: Any) -> dict[int, str]:
    try:
        return _boxed(_EXACT.create_decimal(value) if isinstance(value, str) else _exact(value))
    except decimal.DecimalException:
        raise ExpressionError("decimal() was given text that is no number") from None


def _round(value: Any, places: int) -> dict[int, str]:
    """Halves go away from zero, as in commerce."""
    if abs(places) > 100:
        raise ExpressionError("round() takes at most 100 places")
    scaled = Fraction(_exact(value)) * Fraction(10) ** places
    whole = math.floor(abs(scaled) + Fraction(1, 2))
    return _boxed(Decimal(f"{whole if scaled >= 0 else -whole}e{-places}"))


def _unboxed(box: dict[int, str]) -> Decimal | float:
    number = _exact(box)
    if not _is_decimal(box):
        return float(number)
    if isinstance(number, Fraction):
        raise ExpressionError("a quotient in it has digits without end: use round(x, 2)")
    return number


def _text(box: dict[int, str]) -> str:
    number = _unboxed(box)
    return f"{number:f}" if isinstance(number, Decimal) else repr(number).removesuffix(".0")


def _functions() -> list[cel.FunctionDecl]:
    """What is added to CEL: the cases that its operators lack, `decimal` and `round`."""
    types, added = cel.Type, dict[str, list[cel.Overload]]()
    box, items = types.Map(types.DYN, types.DYN), types.List(types.DYN)
    numbers = (types.INT, types.DOUBLE, box)
    with_box = [pair for pair in product(numbers, repeat=2) if box in pair]

    def add(name: str, gives: Any, takes: Iterable[Any], function: Callable[..., Any]) -> None:
        overloads = added.setdefault(name, [])
        for each in takes:
            overloads.append(cel.Overload(f"{name}{len(overloads)}", gives, each, impl=function))

    def mixed(operation: Callable[[Any, Any], Any], one: float, other: float) -> Any:
        if operation is operator.truediv and not other:
            raise ExpressionError("divide by zero")
        return operation(one, other)

    for sign, name in {"+": "add", "-": "sub", "*": "mul", "/": "truediv"}.items():
        operation, both = getattr(operator, name), [numbers[:2], numbers[1::-1]]
        add(f"_{sign}_", types.DYN, both, partial(mixed, operation))
        add(f"_{sign}_", types.DYN, with_box, partial(_calculate, operation))
    for sign, name in {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}.items():
        add(f"_{sign}_", types.BOOL, with_box, partial(_compare, getattr(operator, name)))
    add("_eq_", types.BOOL, [(types.DYN, types.DYN)], _equal)
    add("_ne_", types.BOOL, [(types.DYN, types.DYN)], lambda *both: not _equal(*both))
    members = [(types.DYN, items), (types.DYN, box)]
    add("_in", types.BOOL, members, lambda one, among: any(_equal(one, x) for x in among))
    add("_for_type", types.DYN, [[types.DYN]], lambda value: 0.0 if _is_boxed(value) else value)
    add("-_", types.DYN, [[box]], partial(_calculate, operator.sub, 0))
    add("int", types.INT, [[box]], lambda number: int(_exact(number)))
    add("double", types.DOUBLE, [[box]], lambda number: float(_exact(number)))
    add("string", types.STRING, [[box]], _text)
    add("decimal", types.DYN, [[each] for each in (*numbers, types.STRING)], _decimal)
    add("round", types.DYN, [(each, types.INT) for each in numbers], _round)
    add("_as_written", types.DYN, [[types.DOUBLE]], lambda number: {_DOUBLE: repr(number)})
    return [cel.FunctionDecl(name, overloads) for name, overloads in added.items()]


_DECLARED = dict.fromkeys(VARIABLES, cel.Type.DYN)
_STANDARD = cel.NewEnv(variables=_DECLARED)
_EXTENDED = cel.NewEnv(variables=_DECLARED, extensions=[cel.CelExtension("exact", _functions())])


# Evaluation


def _reason(message: object) -> str:
    """Without the library's status codes, and the lines that draw the place."""
    line = str(message).partition("\n")[0].rpartition(" [")
    text = line[0] if line[2].rstrip("]").replace("_", "").isupper() else "".join(line)
    status, _, rest = text.partition(": ")
    return (rest if status.isupper() else text).removeprefix("ERROR: <input>:")[:300]


@lru_cache(maxsize=1024)
def _compiled(text: str) -> cel.Expression:
    try:
        return _EXTENDED.compile(text)
    except RuntimeError as error:
        raise ExpressionError(_reason(error)) from None


@lru_cache(maxsize=1024)
def _compiled_for_decimals(text: str) -> cel.Expression:
    """Doubles count as the digits they are written with, or 1.0 + 0.14 would spoil a price."""
    closing: list[str] = []

    def rewritten(token: re.Match[str]) -> str:
        if token["double"]:
            return f"_as_written({token[0]})"
        if token["function"] == "type":
            closing.append("))")
            return "type(_for_type("
        if token["function"] or token[0] == "(":
            closing.append(")")
        return closing.pop() if token[0] == ")" else token[0]

    program = _compiled(_REWRITTEN.sub(rewritten, text)).serialize()
    for name, other in _RENAMED.items():
        program = program.replace(name, other)
    return _EXTENDED.deserialize(program)


@lru_cache(maxsize=1024)
def _makes_decimals(text: str) -> bool:
    return any(token["function"] in ("decimal", "round") for token in _REWRITTEN.finditer(text))


def result_type(text: str) -> str:
    """Such as BOOL, or DYN where it depends on the values. Raises if the text does not compile."""
    extended = _compiled(text)
    with suppress(RuntimeError):  # the added cases blur what standard CEL can tell
        return str(_STANDARD.compile(text).return_type().name())
    return str(extended.return_type().name())


def _has_decimal(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_decimal, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Decimal)


def _with_boxes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_boxes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_boxes(item) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return {_DOUBLE: repr(value)}
    return _boxed(value) if isinstance(value, Decimal) else value


def evaluate(text: str, variables: dict[str, Any]) -> Any:
    """The variables and the result are JSON data, in which a number may be a `Decimal`."""
    try:
        if _makes_decimals(text) or _has_decimal(variables):
            result = _compiled_for_decimals(text).eval(data=_with_boxes(variables))
        else:
            result = _compiled(text).eval(data=variables)
        if result.type() == cel.Type.ERROR:
            raise ExpressionError(_reason(result.value()))
        return _checked(result.plain_value())
    except RuntimeError as error:
        raise ExpressionError(_reason(error)) from None


def _checked(result: Any) -> Any:
    """Sorts keys, which the library gives in an order that differs between processes."""
    if isinstance(result, list):
        return [_checked(item) for item in result]
    if _is_boxed(result):
        result = _unboxed(result)
    if isinstance(result, dict):
        if not all(isinstance(key, str) and key != "\0" for key in result):
            raise ExpressionError("the keys of a map in its result must be strings")
        return {key: _checked(result[key]) for key in sorted(result)}
    if isinstance(result, float) and not math.isfinite(result):
        raise ExpressionError(f"its result holds {result}")
    if result is not None and not isinstance(result, str | int | float | Decimal):
        raise ExpressionError(f"its result holds a {type(result).__name__}: wrap it in string()")
    return result


# As a program


def to_line(message: Any) -> str:
    """JSON, with a `Decimal` under a key that no value may have."""
    return json.dumps(message, default=lambda number: {"\0": str(number)})


def from_line(line: bytes) -> Any:
    return json.loads(line, object_hook=lambda part: Decimal(part["\0"]) if "\0" in part else part)


def _answer(question: bytes) -> str:
    try:
        answer = to_line({"result": evaluate(*from_line(question))})
        if len(answer) <= MAX_RESULT:
            return answer
        problem = "its result is larger than 16 MiB"
    except ExpressionError as error:
        problem = str(error)
    except RecursionError:
        problem = "its result is nested too deeply"
    except MemoryError:
        problem = OUT_OF_MEMORY
    return json.dumps({"error": problem})


def _serve() -> None:
    """A line in, a line out, until the other end is closed."""
    import resource

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the worker
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold users' values
    with suppress(ValueError):  # a lower limit is in force, or the system has none
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    for question in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)  # of CPU time, and it ends the process
        print(_answer(question), flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    _serve()
