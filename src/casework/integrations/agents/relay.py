"""Effects that are called inside a step, where nothing could make them happen once.

The step stops at such a call and returns it. The workflow makes it, and runs the step's code again,
which then gets the outcome.
"""

import copy
import inspect
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from casework import codec
from casework.api.app import App
from casework.errors import Invalid
from casework.integrations.agents.engine import CallDefinition

#: An effect's call as a step returns it: `key`, `effect`, `arguments` and perhaps `context`.
Wanted = dict[str, Any]
#: The part of the step that made the call, the name, a digest, and the count among calls like it.
Key = tuple[str, str, str, int]
#: Each a result, or an exception.
Outcomes = dict[Key, tuple[Any, Exception | None]]


class Stopped(BaseException):
    """Unwinds a tool that has called an effect. `except Exception` lets it pass."""


class Relay:
    """For one run of a step's code. `context` is the class of what the framework gives a tool."""

    def __init__(self, outcomes: Outcomes, context: type | None = None) -> None:
        self._outcomes, self._context = outcomes, context
        self._unclaimed = dict.fromkeys(outcomes)
        self._made: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self.wanted: list[Wanted] = []

    def call(
        self,
        definition: CallDefinition,
        args: Any,
        kwargs: Any,
        stop: Callable[[Wanted], BaseException],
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
        return self.claim(part, definition.name, "" if alone else given.digest, wanted, stop)

    def claim(
        self,
        part: str,
        name: str,
        digest: str,
        wanted: Wanted,
        stop: Callable[[Wanted], BaseException],
    ) -> Any:
        key = part, name, digest, self._made[part][name, digest]
        self._made[part][name, digest] += 1
        if key in self._outcomes:
            self._unclaimed.pop(key, None)
            result, error = self._outcomes[key]
            if error:
                raise error
            return copy.deepcopy(result)
        self.wanted.append(wanted | {"key": key})
        raise stop(self.wanted[-1])

    def restart(self, part: str) -> None:
        """The part's code begins again, so its next call is its first."""
        for (name, digest), made in self._made.pop(part, {}).items():
            keys = ((part, name, digest, number) for number in range(made))
            self._unclaimed |= dict.fromkeys(key for key in keys if key in self._outcomes)

    def refuse_changed(self, wanted: Wanted) -> None:
        """Else code that draws a new id each time that it runs would pay for ever."""
        for part, name, *_ in self._unclaimed:
            if part == wanted["key"][0]:
                raise Invalid(
                    f"code that had called the effect {name} was run again to get its result, and"
                    " made another call instead, which was refused: before an effect, a tool or a"
                    " node must do the same each time"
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
