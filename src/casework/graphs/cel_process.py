"""Evaluates CEL. Run as a program, it does so under limits that the library cannot set itself.

It imports nothing of casework, so that it starts quickly and small.
"""

import json
import math
import signal
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped]

VARIABLES = ("value", "input", "config", "nodes")
MAX_SECONDS = 2
MAX_MEMORY = 512 * 1024 * 1024
MAX_RESULT = 16 * 1024 * 1024
OUT_OF_MEMORY = f"it needs more than {MAX_MEMORY >> 20} MiB of memory"

_ENVIRONMENT = cel.NewEnv(variables=dict.fromkeys(VARIABLES, cel.Type.DYN))


class ExpressionError(Exception):
    pass


def _reason(message: object) -> str:
    """Without the library's status codes, and the lines that draw the place."""
    line = str(message).partition("\n")[0].rpartition(" [")
    text = line[0] if line[2].rstrip("]").replace("_", "").isupper() else "".join(line)
    status, _, rest = text.partition(": ")
    return (rest if status.isupper() else text).removeprefix("ERROR: <input>:")[:300]


@lru_cache(maxsize=1024)
def compiled(text: str) -> cel.Expression:
    try:
        return _ENVIRONMENT.compile(text)
    except RuntimeError as error:
        raise ExpressionError(_reason(error)) from None


def evaluate(text: str, variables: dict[str, Any]) -> Any:
    try:
        result = compiled(text).eval(data=variables)
        if result.type() == cel.Type.ERROR:
            raise ExpressionError(_reason(result.value()))
        return _checked(result.plain_value())
    except RuntimeError as error:
        raise ExpressionError(_reason(error)) from None


def _checked(result: Any) -> Any:
    """Sorts keys, which the library gives in an order that differs between processes."""
    if isinstance(result, list):
        return [_checked(item) for item in result]
    if isinstance(result, dict):
        if not all(isinstance(key, str) for key in result):
            raise ExpressionError("the keys of a map in its result must be strings")
        return {key: _checked(result[key]) for key in sorted(result)}
    if isinstance(result, float) and not math.isfinite(result):
        raise ExpressionError(f"its result holds {result}")
    if result is not None and not isinstance(result, str | int | float):
        raise ExpressionError(f"its result holds a {type(result).__name__}: wrap it in string()")
    return result


def _answer(question: bytes) -> str:
    try:
        answer = json.dumps({"result": evaluate(*json.loads(question))})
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
