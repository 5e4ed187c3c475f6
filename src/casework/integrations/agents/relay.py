"""Effects that are called inside a step, where nothing could make them happen once.

The step stops at such a call and returns it. The workflow makes it, and runs the step's code again,
which then gets the outcome.
"""

import asyncio
import copy
import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from casework import codec
from casework.api.app import App
from casework.errors import Invalid
from casework.integrations.agents.engine import CallDefinition

#: An effect's call as a step returns it: `key`, `effect`, `arguments` and perhaps `context`.
Wanted = dict[str, Any]
#: The part of the step that made the call, the name, a digest, and the count among calls like it.
Key = tuple[str, str, str, int]
#: A result, or an exception.
Outcome = tuple[Any, Exception | None]
Outcomes = dict[Key, Outcome]

_PATIENCE_SECONDS = 10.0


class Stopped(BaseException):
    """Unwinds code that has called an effect. `except Exception` lets it pass."""


class Relay:
    """For one run of a step's code. `context` is the class of what the framework gives a tool."""

    def __init__(self, outcomes: Outcomes, context: type | None = None) -> None:
        self._outcomes, self._context = outcomes, context
        self._unclaimed = dict.fromkeys(outcomes)
        self._made: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        #: By part, the first call that had no outcome. A `finally` may make more, which must wait.
        self.wanted: dict[str, Wanted] = {}

    async def call(
        self,
        definition: CallDefinition,
        args: Any,
        kwargs: Any,
        *,
        part: str = "",
        alone: bool = False,
    ) -> Any:
        """With `alone`, the part makes no other call, whatever defaults its arguments draw anew."""
        given = definition.bind(args, kwargs)
        ignored = [name for name in given.values if name in definition.ignore]
        for name in ignored:
            if not (self._context and isinstance(given.values[name], self._context)):
                raise Invalid(
                    f"the effect {definition.name} is called inside an agent's step, which its"
                    f" ignored argument {name} cannot leave: let the effect get it for itself"
                )
        wanted = {"effect": definition.name, "arguments": given.trees, "context": ignored}
        try:
            return self.claim(part, definition.name, "" if alone else given.digest, wanted)
        except Stopped:
            await self._await_claims(part)
            raise

    async def _await_claims(self, part: str) -> None:
        """Calls that are gathered may come in another order each time."""
        now = asyncio.get_running_loop().time
        deadline = now() + _PATIENCE_SECONDS
        while self._skipped(lambda each: each == part) and now() < deadline:
            await asyncio.sleep(0.01)  # they may come from other threads

    def claim(self, part: str, name: str, digest: str, wanted: Wanted) -> Any:
        key = part, name, digest, self._made[part][name, digest]
        self._made[part][name, digest] += 1
        if key in self._outcomes:
            self._unclaimed.pop(key, None)
            result, error = self._outcomes[key]
            if error:
                raise error
            return copy.deepcopy(result)
        self.wanted.setdefault(part, wanted | {"key": key})
        raise Stopped(key)

    def restart(self, part: str) -> None:
        """The part's code begins again, so its next call is its first."""
        for (name, digest), made in self._made.pop(part, {}).items():
            keys = ((part, name, digest, number) for number in range(made))
            self._unclaimed |= dict.fromkeys(key for key in keys if key in self._outcomes)

    def refuse_changed(self, has_ended: Callable[[str], bool]) -> None:
        """Else a new id at each run would pay for ever, and an early return hide a payment."""
        if name := self._skipped(has_ended):
            raise Invalid(
                f"code that had called the effect {name} was run again to get its result, and did"
                " not make that call again: before an effect, a tool or a node must do the same"
                " each time, so leave to the effect what it draws anew or what the effect changes"
            )

    def _skipped(self, among: Callable[[str], bool]) -> str | None:
        return next((name for part, name, *_ in list(self._unclaimed) if among(part)), None)


def refuse_unawaited(noticed: Iterable[tuple[str, Coroutine[Any, Any, Any]]]) -> None:
    for name, coroutine in noticed:
        if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
            coroutine.close()
            raise Invalid(
                f"a tool or a node called the effect {name} without await, so it did not happen:"
                " await it in an async def"
            )


def rebuild(app: App, wanted: Wanted, context: Any) -> tuple[CallDefinition, Any, Any]:
    """The effect, and the `args` and `kwargs` to call it with."""
    if (definition := app._registry.calls.get(wanted["effect"])) is None:
        raise Invalid(f"the agent calls the effect {wanted['effect']}, which its app does not have")
    values = dict.fromkeys(wanted["context"], context)
    for name, tree in wanted["arguments"].items():
        values[name] = codec.decode(tree, definition.shape(name), f"the argument {name}")
    bound = inspect.BoundArguments(definition.signature, values)
    return definition, bound.args, bound.kwargs
