"""One pass of a graph inside a step: from its last checkpoint until it ends or needs the workflow.

An effect unwinds its node, which LangGraph is told was interrupted, and the node runs again in the
next pass. There the effect, and the model requests before it, are answered from the journal.
"""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage, message_to_dict, messages_from_dict
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Interrupt, PregelExecutableTask

from casework.codec import values
from casework.errors import Denied, Invalid
from casework.integrations.agents import Turn, effects, engine, functions, relay
from casework.integrations.agents.engine import CallDefinition
from casework.integrations.agents.turns import fingerprint
from casework.integrations.langgraph import answers, nodes
from casework.integrations.langgraph.hooks import Around
from casework.integrations.langgraph.permits import Permit

#: The one key of an interrupt's value, or a tool's result, that is casework's own.
OURS = "casework"
# Of a node that nobody has declared an effect, and that had no limit before its approval.
_LONGEST_NODE_SECONDS = 3600
_TASK = re.compile(r".*:[0-9a-f-]{36}(?= )")

# The tool call that is running: its part of the graph, and whether it is nothing but an effect.
_tool_call: ContextVar[tuple[str, bool] | None] = ContextVar("tool_call", default=None)
# The tasks that are running, outermost first. A subgraph's name need not begin with its caller's.
_tasks: ContextVar[tuple[str, ...]] = ContextVar("tasks", default=())


class Origin(NamedTuple):
    """A task that an interrupt has stopped."""

    namespace: str
    checkpoint: str
    task: str
    #: How many answers the task has had.
    answers: int
    step: int


@dataclass
class Known:
    """What the workflow has learnt so far in a turn."""

    outcomes: relay.Outcomes = field(default_factory=dict)
    #: The models' responses to the nodes that will run again.
    responses: dict[str, Any] = field(default_factory=dict)
    #: By its id, where an interrupt was raised, and its answer.
    resumes: dict[str, tuple[Origin, Any]] = field(default_factory=dict)
    #: The tools, by name or by their part of the graph, that have needed an approval.
    approved: set[str] = field(default_factory=set)
    #: By its task, and its number there, each interrupt that was denied.
    denials: dict[tuple[str, int], Denied] = field(default_factory=dict)
    #: What a person has let go ahead: tasks by their ids, and whole steps of a graph.
    released: set[str | tuple[str, int]] = field(default_factory=set)

    def note_answer(self, id: str, origins: list[Origin], value: Any, tools: list[str]) -> None:
        """`origins` has the task that asked, and then those around it."""
        origin = origins[0]
        if isinstance(value, Denied):
            self.denials[origin.task, origin.answers], value = value, False
        elif not tools and not any(f":{origin.task} " in part for part in self.approved):
            self.released.add(origin.task)
            if not answers.is_a_reply(value):
                for each in origins:
                    self.released |= {each.task, (each.namespace, each.step + 1)}
        self.resumes[id] = origin, value
        self.approved.update(tools)


def _task(config: Any = None) -> str:
    return str(ensure_config(config).get("configurable", {}).get("checkpoint_ns", ""))


def _task_of(part: str) -> str:
    """A task's name ends with its id, and a node's name may have spaces."""
    return part[: found.end()] if (found := _TASK.match(part)) else part


def _interrupt(value: Any) -> GraphInterrupt:
    return GraphInterrupt([Interrupt({OURS: value}, fingerprint(repr(value)))])


def is_ours(interrupt: Interrupt) -> bool:
    return isinstance(interrupt.value, dict) and interrupt.value.keys() == {OURS}


class Pass(BaseCallbackHandler):
    """With `permit`, it is an effect's attempt, and only calls the one tool which that names."""

    raise_error = run_inline = True

    def __init__(
        self,
        turn: Turn,
        known: Known,
        serde: SerializerProtocol,
        thread: Any,
        permit: Permit | None = None,
    ) -> None:
        self._turn, self._known, self._serde, self._permit = turn, known, serde, permit
        self._thread = str(thread)
        self.calls = relay.Relay(known.outcomes)
        #: The programmer's mistake, which a `ToolNode` would have told the model.
        self.mistake: Invalid | None = None
        self.asking: set[str] = set()
        #: By an interrupt's id, that of the task which called `interrupt`.
        self.askers: dict[str, str] = {}
        #: By task, the first part within it that was stopped.
        self._stopped: dict[str, str] = {}
        #: Of subgraphs without checkpoints, whose tasks have new names in each pass.
        self._unsaved_nodes: list[object] = []
        self._unsaved_tasks: set[str] = set()
        self._running_tools: list[str] = []
        #: The fields of the graphs' states, and those of them that hold a `bool`.
        self._fields: set[str] = set()
        self._flags: set[str] = set()
        self._released_tasks: set[str] = set()
        self.responses: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._asked: defaultdict[str, Counter[str]] = defaultdict(Counter)

    # Nodes

    def around_defaults(self, graph: Any, *_: Any, **__: Any) -> Around:
        """A subgraph with `checkpointer=False` would wait for a checkpoint that it never writes."""
        *others, saver, store, cache, durability = yield
        for field_name, channel in graph.channels.items():
            self._fields.add(field_name)
            kind = getattr(channel, "ValueType", None)
            if kind in (bool, bool | None):
                self._flags.add(field_name)
        if not saver:
            self._unsaved_nodes += [each.node for each in graph.nodes.values()]
        return *others, saver, store, cache, durability if saver else "async"

    def around_node(self, task: PregelExecutableTask, *_: Any, **__: Any) -> Around:
        """A node that has called an effect is interrupted, whatever it made of being stopped."""
        name = _task(task.config)
        if any(each is task.proc for each in self._unsaved_nodes):
            self._unsaved_tasks.add(name)
        noticed: list[Any] = []
        try:
            with (
                engine.setting(engine.noticed_effects, noticed, None),
                engine.setting(_tasks, (*_tasks.get(), name), ()),
            ):
                result = yield self._prepared(task, name)
        except GraphInterrupt as stopped:
            for each in stopped.args[0]:
                self.askers.setdefault(each.id, task.id)
            if name in self._unsaved_tasks and not all(map(is_ours, stopped.args[0])):
                self.mistake = Invalid(
                    f"the node {task.name} asks in a subgraph that would start anew and ask again:"
                    " do not give that checkpointer=False"
                )
            raise
        except (relay.Stopped, Exception, BaseExceptionGroup) as error:
            if isinstance(error, relay.Stopped) and error.__cause__:
                raise error.__cause__ from None
            self._interrupt_if_stopped(name)
            raise
        self._interrupt_if_stopped(name)
        try:
            relay.refuse_unawaited(noticed)
            self.calls.refuse_changed(lambda part: part == name or part.startswith(f"{name} "))
        except Invalid as mistake:
            self.mistake = mistake
            raise _interrupt("mistake") from None
        self.responses.pop(name, None)
        return result

    def _prepared(self, task: PregelExecutableTask, name: str) -> PregelExecutableTask:
        known, place = self._known, task.config["configurable"]
        if (pad := place[CONFIG_KEY_SCRATCHPAD]).resume:
            given = answers.Answers(
                pad.resume, lambda number: known.denials.get((task.id, number)), self._flags
            )
            place = place | {CONFIG_KEY_SCRATCHPAD: replace(pad, resume=given)}
            task = replace(task, config=task.config | {"configurable": place})
        step = name.rpartition("|")[0], task.config["metadata"]["langgraph_step"]
        if task.id in known.released or step in known.released:
            self._released_tasks.add(name)
        if task.name in self._turn._options.effects and nodes.is_own(task):
            with self._strictly():
                changes = self._turn._makes_effect_of(task.name, nodes.function(task), changes=True)
        else:
            # As with a tool, what stands around the app's effects must bear repeating.
            made = {key[0] for key in known.outcomes if _task_of(key[0]) == name}
            changes = (
                name in self._released_tasks
                and (not made or f"{name} {nodes.BODY}" in made)
                and nodes.may_change_anything(self._turn._app, task, self._fields)
            )
        return nodes.with_body(task) if changes else task

    def around_body(self, body: nodes.Body, state: Any, *_: Any, **__: Any) -> Around:
        """Of a node that is an effect. Its result is its update of the state."""
        task = _tasks.get()[-1]
        part, listed = f"{task} {nodes.BODY}", body.node in self._turn._options.effects
        arguments = effects.as_data(nodes.fields(state)) if listed else {}
        wanted = {"tool": body.node, "arguments": arguments, "defaults": {}}
        wanted["options"] = {} if listed else {"timeout": _LONGEST_NODE_SECONDS}

        def attempt() -> Around:
            try:
                result = yield
            except ParentCommand as handover:
                result = handover.args[0]
            except (relay.Stopped, Exception, BaseExceptionGroup) as error:
                if not (task in self._stopped or self._is_denial(error)):
                    raise
                if task not in self._stopped:
                    raise effects.Refused({"responses": self.responses[task]}) from None
            if inner := self._stopped.get(task):
                if listed:
                    raise effects.nested(body.node, self.calls.wanted[inner]["key"][1])
                raise effects.Refused({"responses": self.responses[task]})
            relay.refuse_unawaited(engine.noticed_effects.get() or ())
            return self._kept(nodes.packed(result))

        self.calls.restart(part)
        try:
            kept = yield from self._once(part, "", wanted, attempt)
        except effects.Refused:  # it has stopped at an effect or a denial, and will again
            return (yield)
        return nodes.unpacked(self._result(kept, body.node, None))

    def _is_denial(self, error: BaseException) -> bool:
        return any(error is each for each in self._known.denials.values())

    def _interrupt_if_stopped(self, task: str) -> None:
        if self.mistake:
            raise _interrupt("mistake") from None
        if (part := self._stopped.get(task)) is not None:
            raise _interrupt(list(self.calls.wanted[part]["key"])) from None

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **about: Any) -> None:
        """A node that is retried must get its effects' outcomes again, and not make new ones."""
        if any(tag.startswith("graph:step:") for tag in about.get("tags") or ()):
            task = about["metadata"]["langgraph_checkpoint_ns"]
            self.calls.restart(task)
            self._asked.pop(task, None)

    # Effects

    async def effect(self, definition: CallDefinition, args: Any, kwargs: Any) -> Any:
        task, running = _task(), _tool_call.get()
        part, alone = running if running and running[0].startswith(f"{task} ") else (task, False)
        if outer := self._permitted_tool():
            self.mistake = effects.nested(outer, definition.name)
            raise self.mistake
        with self._claiming(part, definition.name):
            return await self.calls.call(definition, args, kwargs, part=part, alone=alone)

    @contextmanager
    def _claiming(self, part: str, effect: str) -> Iterator[None]:
        with self._strictly():
            place = ensure_config().get("configurable", {})
            unsaved = not self._unsaved_tasks.isdisjoint(_tasks.get())
            if unsaved or str(place.get("thread_id", self._thread)) != self._thread:
                raise Invalid(
                    f"the effect {effect} is called in a subgraph that would start anew and call it"
                    " again: give that neither checkpointer=False nor a thread_id of its own"
                )
            try:
                yield
            except relay.Stopped:
                for task in _tasks.get():
                    self._stopped.setdefault(task, part)
                raise

    def _once(
        self, part: str, digest: str, wanted: relay.Wanted, attempt: Callable[[], Around]
    ) -> Around:
        """A tool or a node as an effect: its result, or its attempt if this pass has the permit."""
        while True:
            try:
                with self._claiming(part, wanted["tool"]):
                    try:
                        return self.calls.claim(part, wanted["tool"], digest, wanted)
                    except relay.Stopped as stopped:
                        if not ((permit := self._permit) and permit.take(*stopped.args)):
                            raise
                        break
            except effects.Refused as refusal:
                if "interrupt" not in refusal.answer:
                    raise
                asked = Interrupt(*refusal.answer["interrupt"])
                if asked.id not in self._known.resumes:
                    self.askers |= refusal.answer["askers"]
                    raise GraphInterrupt([asked]) from None
        task = _task_of(part)
        try:
            permit.outcome.set_result(((yield from attempt()), None))
        except GraphInterrupt as stopped:
            asked = stopped.args[0][0]
            answer = {"interrupt": [effects.restorable(asked.value), asked.id]}
            seen = {"responses": self.responses[task], "askers": {**self.askers}}
            permit.outcome.set_result((None, effects.Refused(answer | seen)))
            raise
        except Exception as error:
            permit.outcome.set_result((None, error))
        finally:
            permit.end()
        # The graph stays where it is, since the outcome is not in the journal yet.
        with self._claiming(part, wanted["tool"]):
            raise relay.Stopped

    def _permitted_tool(self) -> str | None:
        """Its name, if the code that asks is inside it."""
        running, permit = _tool_call.get(), self._permit
        return permit.tool if permit and running and running[0] == permit.part else None

    @contextmanager
    def _strictly(self) -> Iterator[None]:
        try:
            yield
        except Invalid as mistake:
            self.mistake = mistake
            raise relay.Stopped from None

    # Tools

    def around_tool(self, tool: BaseTool, tool_input: Any, *_: Any, **options: Any) -> Around:
        call_id, outer = options.get("tool_call_id"), _tool_call.get()
        task = _task(options.get("config"))
        part, app = f"{task} {call_id or tool.name}", self._turn._app
        function = getattr(tool, "coroutine", None) or getattr(tool, "func", None) or tool._run
        if permitted := self._permitted_tool():
            functions.refuse_bare(app, tool.name, function)
            if tool.name != permitted and tool.name in self._turn._options.effects:
                self.mistake = effects.nested(permitted, tool.name)
                raise self.mistake
            return (yield)
        with self._strictly():
            functions.refuse_bare(app, tool.name, function)
        if call_id:
            self.calls.restart(part)
        _tool_call.set((part, bool(call_id) and functions.is_effect(app, function)))
        self._running_tools.append(part)
        try:
            if self._is_effect(tool, function, part):
                return (yield from self._as_effect(tool, tool_input, part, call_id))
            return (yield)
        except Denied as denial:
            if call_id is None:
                raise
            return ToolMessage(str(denial), tool_call_id=call_id, name=tool.name, status="error")
        except GraphInterrupt as stopped:
            if all(map(is_ours, stopped.args[0])):  # of a subgraph, which middleware could retry
                raise relay.Stopped from stopped
            first = Interrupt.from_ns(None, task).id
            self.asking |= {part for each in stopped.args[0] if each.id == first}
            raise
        finally:
            self._running_tools.remove(part)
            _tool_call.set(outer)

    async def await_tools(self) -> None:
        """A `ToolNode` leaves its other calls running when one stops, into the next pass."""
        while self._running_tools:
            await asyncio.sleep(0.01)  # they may be on other threads

    def _is_effect(self, tool: BaseTool, function: Any, part: str) -> bool:
        # As in any node, what stands around an interrupt and the app's effects must bear repeating.
        approved = self._known.approved
        asked = part in approved or _task_of(part) in self._released_tasks
        asked = asked and not functions.calls_an_effect(self._turn._app, function)
        changes = asked or tool.name in approved or (_is_mcp(tool) and not _is_read_only(tool))
        with self._strictly():
            return self._turn._makes_effect_of(tool.name, function, changes=changes)

    def _as_effect(self, tool: BaseTool, given: Any, part: str, call_id: str | None) -> Around:
        def validated() -> dict[str, Any]:
            parsed = tool._parse_input(dict(given) if isinstance(given, dict) else given, call_id)
            named = parsed if isinstance(parsed, dict) else dict.fromkeys([*tool.args][:1], parsed)
            return {name: named[name] for name in named if name in tool.args}

        try:
            first = validated()
        except ValueError:
            return (yield)  # which fails likewise, before the tool has begun
        with self._strictly():
            effects.refuse_unsteady(tool.name, first, validated())
        arguments = effects.as_data(first)
        defaults = {name: each.get("default") for name, each in tool.args.items()}
        wanted = {"tool": tool.name, "arguments": arguments, "defaults": defaults}
        digest = "" if call_id else fingerprint(repr(arguments))
        try:
            kept = yield from self._once(part, digest, wanted, lambda: self._attempt(tool))
        except effects.Refused as refusal:
            return self._failure(refusal.answer["text"], tool, call_id)
        return self._result(kept, tool.name, call_id)

    def _attempt(self, tool: BaseTool) -> Around:
        try:
            # Without its own handling of errors, which would turn doubt into text for the model.
            return self._kept((yield tool.model_copy(update={"handle_tool_error": False})))
        except (ToolException, Denied) as error:
            cause = error.__cause__
            unanswered = cause and _is_mcp(tool) and not effects.is_malformed(cause)
            is_no = isinstance(error, ToolException) or self._is_denial(error)
            if unanswered or engine.lost_reply(error) or not is_no:
                raise
            raise effects.Refused({"text": str(error)}) from None

    def _kept(self, result: Any) -> Any:
        """A plain result is kept as it is, since a check or an operator may give one too."""
        if isinstance(result, ToolMessage) and result.status == "success" and not result.artifact:
            return result.content
        return result if isinstance(result, str) else {OURS: [*self._serde.dumps_typed(result)]}

    def _result(self, kept: Any, tool: str, call_id: str | None) -> Any:
        if isinstance(kept, dict) and kept.keys() == {OURS}:
            return self._serde.loads_typed(tuple(kept[OURS]))
        if call_id is None:
            return kept
        content = kept if isinstance(kept, str | list) else values.to_json(kept)
        return ToolMessage(content, tool_call_id=call_id, name=tool)

    def _failure(self, text: str, tool: BaseTool, call_id: str | None) -> ToolMessage:
        if call_id is None:
            raise ToolException(text)
        return ToolMessage(text, tool_call_id=call_id, name=tool.name, status="error")

    # Models

    def around_model(self, model: BaseChatModel, messages: Any, *_: Any, **__: Any) -> Around:
        task = _task()
        prompt = fingerprint(
            repr([[(each.type, each.content) for each in one] for one in messages])
        )
        self._asked[task][prompt] += 1
        key = f"{task} {prompt} {self._asked[task][prompt]}"
        if (kept := self._known.responses.get(key)) is not None:
            made = [
                [ChatGeneration(message=each) for each in messages_from_dict(one)] for one in kept
            ]
            return LLMResult(generations=made)  # type: ignore[arg-type]
        result = yield
        self.responses[task][key] = [
            [message_to_dict(each.message) for each in one] for one in result.generations
        ]
        return result


def _is_mcp(tool: BaseTool) -> bool:
    """From `langchain.mcp`, or from `langchain-mcp-adapters`."""
    module = getattr(getattr(tool, "coroutine", None), "__module__", "")
    return str(module).startswith(("langchain.mcp", "langchain_mcp"))


def _is_read_only(tool: BaseTool) -> bool:
    about = tool.metadata or {}
    hints = about.get("mcp", {}).get("tool", {}).get("annotations", about)
    return bool(hints.get("read_only_hint") or hints.get("readOnlyHint"))
