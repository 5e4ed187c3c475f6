"""All that an app has registered."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol

from casework import codec
from casework.db import Transaction
from casework.engine.definitions.functions import CallDefinition, Definition
from casework.engine.definitions.sites import wraps
from casework.engine.definitions.workflows import WorkflowDefinition
from casework.errors import Conflict, Invalid, NotFound
from casework.memory.embedding import Embed, Embedder
from casework.memory.words import DEFAULT_LANGUAGE, Language

if TYPE_CHECKING:
    from casework.runs.claiming import Slots
    from casework.runs.schedules import Schedule
    from casework.runs.starting import Launch
    from casework.runs.triggers import Trigger
    from casework.session import Scope


class Registrar(Protocol):
    """Where a decorator puts its function: an app's registry, or a router."""

    def add_call(self, definition: CallDefinition) -> None: ...
    def add_workflow(self, definition: WorkflowDefinition) -> None: ...


class Registry:
    """The user's functions."""

    def __init__(
        self, context_class: type[Any], embed: Embed | None, language: str | None = DEFAULT_LANGUAGE
    ) -> None:
        self.embed = None if embed is None else Embedder(embed)
        self.language = Language(language)
        #: The class of `ctx`, which lies above the engine's core.
        self.context_class = context_class
        #: Context managers that wrap each attempt and check, outermost first.
        self.around: list[Callable[[Any], AbstractContextManager[Any]]] = []
        #: What each worker enters. Calls get what it yields.
        self.lifespan: Callable[[], AbstractAsyncContextManager[Any]] = nullcontext
        #: Rises with each definition.
        self.version = 0
        #: By queue.
        self.workflows: dict[str, WorkflowDefinition] = {}
        self.slots: dict[str, Slots] = {}
        self.schedules: list[Schedule] = []
        #: By tenant and name.
        self.triggers: dict[tuple[str, str], Trigger] = {}
        #: By name. `app.inbox.webhook` adds them, and the HTTP API serves them.
        self.webhooks: dict[str, Any] = {}
        #: Graphs lie above the engine, so the app says how to find one by name, and to start it.
        self.pin_graph: Callable[[str, Transaction, Scope], Any]
        self.launch_graph: Callable[[Any, Any], Launch]
        #: What integrations have every worker do, each with its interval in seconds.
        self.chores: dict[Callable[[], Awaitable[object]], float] = {}
        #: Each hears "start" or "send" before the app does that, and may refuse by raising.
        self.vetoes: list[Callable[[str], None]] = []
        self._newest: dict[str, WorkflowDefinition] = {}
        self.calls: dict[str, CallDefinition] = {}
        self._by_function: dict[object, WorkflowDefinition] = {}

    def add_call(self, definition: CallDefinition) -> None:
        _refuse_clash(self.calls, definition.name, definition, "a step or effect")
        for other in self.calls.values() if definition.rate else ():
            _refuse_other_rate(definition, other)
        self.calls[definition.name] = definition
        self.version += 1

    def add_workflow(self, definition: WorkflowDefinition) -> None:
        name, queue = definition.name, definition.queue
        _refuse_clash(self.workflows, queue, definition, "a workflow")
        if replaced := self.workflows.get(queue):  # a schedule may still hold the old function
            stale = [key for key, each in self._by_function.items() if each is replaced]
            self._by_function |= dict.fromkeys(stale, definition)
            self.slots.pop(queue, None)
        self.workflows[queue] = self._by_function[definition.function] = definition
        self._newest[name] = max(definition, self._newest.get(name, definition), key=recency)
        self.version += 1
        if definition.concurrency is not None:
            from casework.runs.claiming import Slots

            self.slots[queue] = Slots(name, definition.concurrency)

    def serve(self, queue: str, definition: WorkflowDefinition) -> None:
        """Has workers take a queue's runs, which cannot be started by the definition's name."""
        if queue not in self.workflows:
            self.workflows[queue] = definition
            self.version += 1

    def has(self, workflow: str) -> bool:
        return workflow in self._newest

    def workflow(self, wanted: Callable[..., Any] | str) -> WorkflowDefinition:
        if isinstance(wanted, str):
            name, found = wanted, self._newest.get(wanted)
        else:
            name = getattr(wanted, "__name__", type(wanted).__name__)
            found = self._by_function.get(wanted) if callable(wanted) else None
        if found is None:
            for function, definition in self._by_function.items():
                if definition.is_wrapped and wraps(wanted, function):
                    raise definition.skips_decorator()
            known = ", ".join(sorted(self._newest)[:20]) or "none"
            problem = f"this app has no workflow {name!r:.600}; it has: {known}"
            raise NotFound(problem, what="workflow", id=name)
        return found

    def call(self, decorated: Callable[..., Any]) -> CallDefinition:
        inner = getattr(decorated, "__wrapped__", None)
        for definition in self.calls.values():
            if definition.function is inner:
                return definition
        name = getattr(decorated, "__name__", repr(decorated))
        raise NotFound(f"{name} is not a step or effect of this app", what="call", id=name)

    def workflow_result(self, queue: str) -> codec.Shape | None:
        return self.workflows[queue].returns if queue in self.workflows else None

    def call_result(self, name: str, observed: bool) -> codec.Shape | None:
        """Of an operation: its job's result if `observed`, and else its receipt."""
        if name not in self.calls:
            return None
        return self.calls[name].gives if observed else self.calls[name].returns

    def approver_roles(self, effect: str) -> tuple[str, ...]:
        approval = self.calls[effect].approval if effect in self.calls else None
        return approval.roles if approval else ()


def recency(definition: WorkflowDefinition) -> list[int | str]:
    """Numbers in a version count as numbers, so 10 comes after 9."""
    parts = re.split(r"([0-9]+)", definition.version or "")
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _refuse_other_rate(new: CallDefinition, other: CallDefinition) -> None:
    """The shorter window would forget attempts that the longer one has to count."""
    if new.rate and other.rate and new.name != other.name:
        name = new.rate.name or new.name
        if name == (other.rate.name or other.name) and new.rate._pace != other.rate._pace:
            raise Invalid(
                f"{new.name} and {other.name} share the rate {name!r}, so they must give it the"
                " same count and per"
            )


def _refuse_clash(known: Mapping[str, Definition], name: str, new: Definition, what: str) -> None:
    if (other := known.get(name)) and other is not new and not new.replaces(other):
        raise Conflict(
            f"{what} named {name!r} is already registered, in {other.function.__module__}:"
            " give one of them another name=",
            name=name,
        )
