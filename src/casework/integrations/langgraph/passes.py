"""One pass of a graph inside a step: from its last checkpoint until it ends or needs the workflow.

An effect stops its node as `interrupt` does, and the node runs again in the next pass. There the
effect, and the model requests before it, are answered from the journal.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage, message_to_dict, messages_from_dict
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from casework.codec import values
from casework.errors import Denied, Invalid
from casework.integrations.agents import Turn, effects, engine, functions, relay, spend
from casework.integrations.agents.engine import CallDefinition
from casework.integrations.agents.turns import fingerprint
from casework.integrations.langgraph import messages
from casework.integrations.langgraph.hooks import Around

#: The one key of an interrupt's value, or a tool's result, that is casework's own.
OURS = "casework"

# The tool call that is running: its part of the graph, and whether it is nothing but an effect.
_tool_call: ContextVar[tuple[str, bool] | None] = ContextVar("tool_call", default=None)


@dataclass
class Known:
    """What the workflow has learnt so far in a turn."""

    outcomes: relay.Outcomes = field(default_factory=dict)
    #: The models' responses to the nodes that will run again.
    responses: dict[str, Any] = field(default_factory=dict)
    #: By its id, where an interrupt was raised, and its answer.
    resumes: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    #: The tools, by name or by their part of the graph, that have needed an approval.
    approved: set[str] = field(default_factory=set)


def _task(config: Any = None) -> str:
    return str(ensure_config(config).get("configurable", {}).get("checkpoint_ns", ""))


def _stop(value: Any) -> GraphInterrupt:
    return GraphInterrupt([Interrupt({OURS: value}, fingerprint(repr(value)))])


class Pass(BaseCallbackHandler):
    """With `permit`, it is an effect's attempt, and only calls the one tool which that names."""

    raise_error = run_inline = True

    def __init__(
        self, turn: Turn, known: Known, serde: SerializerProtocol, permit: relay.Key | None = None
    ) -> None:
        self._turn, self._known, self._serde, self._permit = turn, known, serde, permit
        self.calls = relay.Relay(known.outcomes)
        #: The programmer's mistake, which a `ToolNode` would have told the model.
        self.mistake: Invalid | None = None
        #: What the permitted tool gave or raised.
        self.outcome: tuple[Any, BaseException | None] | None = None
        self.asking: set[str] = set()
        self.responses: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._asked: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._nodes: dict[UUID, str] = {}
        self._bills: dict[UUID, tuple[str, spend.Bill]] = {}

    # Nodes

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **about: Any) -> None:
        """A node that is retried must get its effects' outcomes again, and not make new ones."""
        if any(tag.startswith("graph:step:") for tag in about.get("tags") or ()):
            task = self._nodes[run_id] = about["metadata"]["langgraph_checkpoint_ns"]
            self.calls.restart(task)
            self._asked.pop(task, None)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        self.responses.pop(self._nodes.pop(run_id, ""), None)

    # Effects

    async def effect(self, definition: CallDefinition, args: Any, kwargs: Any) -> Any:
        task, running = _task(), _tool_call.get()
        part, alone = running if running and running[0].startswith(f"{task} ") else (task, False)
        if self._permit and running and running[0] == self._permit[0]:
            raise effects.nested(self._permit[1], definition.name)
        stop = self._stop_for
        return self._strictly(
            lambda: self.calls.call(definition, args, kwargs, stop, part=part, alone=alone)
        )

    def _stop_for(self, wanted: relay.Wanted) -> GraphInterrupt:
        return _stop(list(wanted["key"]))

    def _strictly(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Invalid as mistake:
            self.mistake = mistake
            raise _stop("mistake") from None

    # Tools

    def around_tool(self, tool: BaseTool, tool_input: Any, *_: Any, **options: Any) -> Around:
        call_id, outer = options.get("tool_call_id"), _tool_call.get()
        task = _task(options.get("config"))
        if self._permit and outer and outer[0] == self._permit[0]:
            return (yield)
        part, app = f"{task} {call_id or tool.name}", self._turn._app
        function = getattr(tool, "coroutine", None) or getattr(tool, "func", None) or tool._run
        self._strictly(lambda: functions.refuse_bare(app, tool.name, function))
        if call_id:
            self.calls.restart(part)
        _tool_call.set((part, bool(call_id) and functions.is_effect(app, function)))
        try:
            if self._is_effect(tool, function, part):
                return (yield from self._as_effect(tool, tool_input, part, call_id))
            return (yield)
        except Denied as denial:
            if call_id is None:
                raise
            return ToolMessage(str(denial), tool_call_id=call_id, name=tool.name, status="error")
        except GraphInterrupt as stopped:
            first = Interrupt.from_ns(None, task).id
            self.asking |= {part for each in stopped.args[0] if each.id == first}
            raise
        finally:
            _tool_call.set(outer)

    def _is_effect(self, tool: BaseTool, function: Any, part: str) -> bool:
        approved = not self._known.approved.isdisjoint([part, tool.name])
        if approved and functions.calls_an_effect(self._turn._app, function):
            approved = False  # as in any node, what stands around an interrupt must bear repeating
        changes = approved or (_is_mcp(tool) and not _is_read_only(tool))
        makes = self._turn._makes_effect_of
        return bool(self._strictly(lambda: makes(tool.name, function, changes=changes)))

    def _as_effect(self, tool: BaseTool, given: Any, part: str, call_id: str | None) -> Around:
        def validated() -> dict[str, Any]:
            parsed = tool._parse_input(dict(given) if isinstance(given, dict) else given, call_id)
            named = parsed if isinstance(parsed, dict) else dict.fromkeys([*tool.args][:1], parsed)
            return {name: named[name] for name in named if name in tool.args}

        try:
            first = validated()
        except ValueError:
            return (yield)  # which fails likewise, before the tool has begun
        self._strictly(lambda: effects.refuse_unsteady(tool.name, first, validated()))
        arguments = effects.as_data(first)
        defaults = {name: each.get("default") for name, each in tool.args.items()}
        wanted = {"tool": tool.name, "arguments": arguments, "defaults": defaults}
        digest = "" if call_id else fingerprint(repr(arguments))
        while True:
            try:
                kept = self.calls.claim(part, tool.name, digest, wanted, self._stop_for)
                return self._result(kept, tool, call_id)
            except GraphInterrupt:
                if self.calls.wanted[-1]["key"] != self._permit:
                    raise
                break
            except effects.Refused as refusal:
                if "interrupt" not in refusal.answer:
                    return self._failure(refusal.answer["text"], tool, call_id)
                asked = Interrupt(*refusal.answer["interrupt"])
                if asked.id not in self._known.resumes:
                    raise GraphInterrupt([asked]) from None
        yield from self._permitted(tool)
        raise _stop(list(self._permit or ()))

    def _permitted(self, tool: BaseTool) -> Around:
        """The graph stays where it is, since the outcome is not in the journal yet."""
        try:
            # Without its own handling of errors, which would turn doubt into text for the model.
            result = yield tool.model_copy(update={"handle_tool_error": False})
        except GraphInterrupt as stopped:
            asked = stopped.args[0][0]
            self.outcome = (
                None,
                effects.Refused({"interrupt": [effects.restorable(asked.value), asked.id]}),
            )
            raise
        except ToolException as error:
            cause = error.__cause__
            unanswered = cause and _is_mcp(tool) and not effects.is_malformed(cause)
            doubt = unanswered or engine.lost_reply(error)
            self.outcome = None, error if doubt else effects.Refused({"text": str(error)})
        except Exception as error:
            self.outcome = None, error
        else:
            self.outcome = self._kept(result), None

    def _kept(self, result: Any) -> Any:
        """A plain result is kept as it is, since a check or an operator may give one too."""
        if isinstance(result, ToolMessage) and result.status == "success" and not result.artifact:
            return result.content
        return result if isinstance(result, str) else {OURS: [*self._serde.dumps_typed(result)]}

    def _result(self, kept: Any, tool: BaseTool, call_id: str | None) -> Any:
        if isinstance(kept, dict) and kept.keys() == {OURS}:
            return self._serde.loads_typed(tuple(kept[OURS]))
        if call_id is None:
            return kept
        content = kept if isinstance(kept, str | list) else values.to_json(kept)
        return ToolMessage(content, tool_call_id=call_id, name=tool.name)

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

    def on_chat_model_start(
        self, serialized: Any, messages: Any, *, run_id: UUID, **about: Any
    ) -> None:
        metadata, options = about.get("metadata") or {}, about.get("invocation_params") or {}
        model = str(metadata.get("ls_model_name") or options.get("_type"))
        sent = [[each.content for each in one] for one in messages], options.get("tools")
        expected = spend.expected_usage(len(str(sent)), metadata.get("ls_max_tokens"))
        estimate = spend.estimate(self._turn._options.price, model, expected)
        self._bills[run_id] = model, spend.Bill(model, estimate)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._bills:
            model, bill = self._bills.pop(run_id)
            message = getattr(response.generations[0][0], "message", None)
            if isinstance(message, AIMessage):
                bill.settle(spend.cost(self._turn._options.price, model, messages.reply(message)))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._bills:
            self._bills.pop(run_id)[1].fail(error)


def _is_mcp(tool: BaseTool) -> bool:
    """From `langchain.mcp`, or from `langchain-mcp-adapters`."""
    module = getattr(getattr(tool, "coroutine", None), "__module__", "")
    return str(module).startswith(("langchain.mcp", "langchain_mcp"))


def _is_read_only(tool: BaseTool) -> bool:
    about = tool.metadata or {}
    hints = about.get("mcp", {}).get("tool", {}).get("annotations", about)
    return bool(hints.get("read_only_hint") or hints.get("readOnlyHint"))
