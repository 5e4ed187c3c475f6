"""A graph runs inside steps, from its checkpoints. The workflow makes its effects and its tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count
from typing import Any, Unpack

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import merge_configs  # LangChain's adds a recursion_limit of 25
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt

from casework.api.app import App
from casework.errors import Conflict, Invalid
from casework.integrations import agents
from casework.integrations.agents import approvals, effects, engine, functions, relay, spend
from casework.integrations.agents.messages import Line
from casework.integrations.agents.turns import outcome_of
from casework.integrations.langgraph import hooks, interrupts, messages
from casework.integrations.langgraph.checkpointer import PRIVATE, Checkpointer
from casework.integrations.langgraph.passes import OURS, Known, Origin, Pass, is_ours
from casework.integrations.langgraph.permits import Permit

_TURN = "casework_turn"
_EARLIER_LINES = 20


class Durable:
    """An unchanged LangGraph graph, whose effects happen once and whose interrupts are tasks.

    A tool that needs approval is an effect, and so is an MCP tool that is not marked read-only.
    `interrupt(value)` opens a task with that proposal. An approval gives the amendment or `True`,
    and makes effects of that node and the next, if they could change anything. A denial gives
    `False` to code that tests for yes or no, and raises `Denied` in any other.

    Args:
        app: The app whose workflows run the graph.
        graph: A compiled graph. With no checkpointer, or one in memory, it gets a `Checkpointer`.
        name: Begins the names of its calls. By default the graph's name.
        **options: See `DurableOptions`. `price` is given a `Reply`.

    Raises:
        Invalid: An argument is malformed, or the graph has `interrupt_before` or `interrupt_after`.
    """

    def __init__(
        self,
        app: App,
        graph: Pregel[Any, Any, Any, Any],
        *,
        name: str | None = None,
        **options: Unpack[agents.DurableOptions],
    ) -> None:
        if not isinstance(graph, Pregel):
            raise Invalid(f"Durable takes a compiled graph, not {type(graph).__name__}")
        self._core = agents.Durable(app, name=name or graph.get_name(), **options)
        self._graphs = [graph, *(each for _, each in graph.get_subgraphs(recurse=True))]
        for each in self._graphs:
            if getattr(each, "interrupt_before_nodes", ()) or getattr(
                each, "interrupt_after_nodes", ()
            ):
                raise Invalid(
                    "a crash could skip interrupt_before or _after: call interrupt() instead"
                )
        saver = graph.checkpointer
        if isinstance(saver, InMemorySaver) or not isinstance(saver, BaseCheckpointSaver):
            saver = Checkpointer(app, serde=getattr(saver, "serde", None))
        self._saver: BaseCheckpointSaver[Any] = saver
        self._graph = graph.copy({"checkpointer": saver})
        hooks.install()

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, *, context: Any = None
    ) -> Any:
        """Runs the graph to its end, through all its interrupts. Await it in a workflow.

        Args:
            input: The graph's input. It is sent once, whatever crashes.
            config: As for the graph itself. With a `thread_id`, the turn goes on from that thread's
                state. Without, it has a thread of its own, which is pruned with the run.
            context: As for the graph itself.

        Returns:
            The graph's output.

        Raises:
            InDoubt: Nobody knows whether an effect happened, under `on_doubt="raise"`.
            Denied: Outside any tool, an effect was denied, or an interrupt that takes no `False`.
            Conflict: The thread was erased, or used by another turn, before this one had ended.
            Invalid: This is not workflow code, or an effect could not be made safe.
        """
        self._check_nodes()
        self._core._options.require_tools(self._tools(), complete=False)
        async with self._core.turn() as turn:
            return await _Invocation(self, turn, input, config or {}, context).run()

    def _tools(self) -> list[str]:
        nodes = (node for graph in self._graphs for node in getattr(graph, "nodes", {}).values())
        return [name for node in nodes for name in getattr(node.bound, "tools_by_name", ())]

    def _check_nodes(self) -> None:
        for graph in self._graphs:
            for name, node in getattr(graph, "nodes", {}).items():
                for function in (getattr(node.bound, each, None) for each in ("func", "afunc")):
                    functions.refuse_bare(self._core._options.app, name, function)


class _Invocation:
    def __init__(
        self, durable: Durable, turn: agents.Turn, input: Any, config: RunnableConfig, context: Any
    ) -> None:
        self._graph, self._saver, self._turn = durable._graph, durable._saver, turn
        self._id, self._input, self._context = engine.new_id(), input, context
        thread = config.get("configurable", {}).get("thread_id", PRIVATE + self._id)
        self._thread: RunnableConfig = {"configurable": {"thread_id": thread}}
        self._opening = merge_configs(config, self._thread, {"metadata": {_TURN: self._id}})
        # To go back to the same checkpoint in each pass would make its effects anew each time.
        place = {k: v for k, v in self._opening["configurable"].items() if k != "checkpoint_id"}
        self._config: RunnableConfig = {**self._opening, "configurable": place}
        self._known, self._passes = Known(), 0
        #: The thread's step at the turn's start or last interrupt, where LangGraph begins to count.
        self._first_step: int | None = None
        self._lines: list[Line] = []
        self._seen: set[str] = set()
        turn._lines = lambda: self._lines

    # In the workflow

    async def run(self) -> Any:
        known, retries = self._known, self._turn._options.retries
        for self._passes in count():
            place = {"turn": self._id, "pass": self._passes}
            kept = await self._turn._step("graph", place, self._advance, retries)
            if "output" in kept:
                break
            self._lines += [*kept["earlier"], *kept["messages"].values()]
            self._seen.update(kept["messages"])
            self._first_step = kept.get("first_step")
            known.responses |= kept["responses"]
            known.approved.update(kept["asking"])
            # All at once, and only then known, so that a tool's attempt finds the graph as it is.
            made, answered = await asyncio.gather(
                asyncio.gather(*map(outcome_of, map(self._make, kept["wants"]))),
                asyncio.gather(
                    *(interrupts.answer(self._turn, each["value"]) for each in kept["interrupts"])
                ),
            )
            known.outcomes |= zip((tuple(each["key"]) for each in kept["wants"]), made, strict=True)
            for each, (value, tools) in zip(kept["interrupts"], answered, strict=True):
                known.note_answer(each["id"], [Origin(*x) for x in each["origins"]], value, tools)
            for _, error in made:
                if isinstance(error, effects.Refused):
                    known.responses |= error.answer.get("responses", {})
        return self._saver.serde.loads_typed(tuple(kept["output"]))

    async def _make(self, wanted: relay.Wanted) -> Any:
        if "effect" in wanted:
            return await self._turn._effect(*relay.rebuild(self._turn._app, wanted, None))

        async def attempt() -> Any:
            if not await self._has_begun():
                raise effects.NotConnected("the graph's thread is no longer this turn's")
            permit = Permit(tuple(wanted["key"]))
            current = self._pass(permit)
            try:
                with suppress(Exception):  # the tool's own outcome is all that counts
                    await self._stream(current, None, begun=True)
                result = await permit.result()
            finally:
                permit.revoke()
            if current.mistake:  # which the tool has caught
                raise current.mistake
            return result

        tool, arguments, usual = wanted["tool"], wanted["arguments"], wanted.get("options", {})
        return await self._turn._as_effect(tool, attempt, arguments, wanted["defaults"], **usual)

    # In a step

    def _pass(self, permit: Permit | None = None) -> Pass:
        thread = self._thread["configurable"]["thread_id"]
        return Pass(self._turn, self._known, self._saver.serde, thread, permit)

    async def _has_begun(self) -> bool:
        latest = await self._saver.aget_tuple(self._thread)
        return latest is not None and latest.metadata.get(_TURN) == self._id

    async def _advance(self) -> dict[str, Any]:
        begun = await self._has_begun()
        if self._passes and not begun:
            raise Conflict("the graph's thread was erased, or another turn has used it meanwhile")
        earlier = await self._messages_before(begun=begun)
        current = self._pass()
        output, stops = await self._stream(current, {*earlier, *self._seen}, begun=begun)
        await current.await_tools()
        if current.mistake:
            raise current.mistake
        state = await self._graph.aget_state(self._thread, subgraphs=True)
        said = messages.of_state(state)
        new = {
            key: each for key, each in said.items() if key not in earlier and key not in self._seen
        }
        kept: dict[str, Any] = {"messages": {key: messages.line(each) for key, each in new.items()}}
        if not stops:
            return kept | {"output": [*self._saver.serde.dumps_typed(output)]}
        ours = [each.value[OURS] for each in stops.values() if is_ours(each)]
        wants = {part: x for part, x in list(current.calls.wanted.items()) if [*x["key"]] in ours}
        current.calls.refuse_changed(wants.__contains__)
        step = (state.metadata or {}).get("step", 0)
        first = await self._count_steps(step)
        origins = await self._origins(current.askers)
        shown = [] if self._passes else [*earlier.values()][-_EARLIER_LINES:]
        return kept | {
            "first_step": first if len(ours) == len(stops) else step,
            "wants": list(wants.values()),
            "interrupts": [
                {"id": id, "value": effects.restorable(each.value), "origins": origins.get(id)}
                for id, each in stops.items()
                if not is_ours(each)
            ],
            "asking": sorted(current.asking),
            "responses": {k: v for each in current.responses.values() for k, v in each.items()},
            "earlier": [
                line | {"text": approvals.clipped(line["text"])}
                for line in map(messages.line, shown)
            ],
        }

    async def _stream(
        self, current: Pass, told: set[str] | None, *, begun: bool
    ) -> tuple[Any, dict[str, Interrupt]]:
        """The output, and the interrupts. `told` has the messages that the stream has had."""
        streams = told is not None and self._turn._options.stream
        given = await self._resumption() if begun else self._input
        output = None
        stops: dict[str, Interrupt] = {}
        with (
            engine.setting(hooks.current, current, None),
            engine.setting(engine.intercept, current.effect, None),
        ):
            events: AsyncIterator[Any] = self._graph.astream(
                given,
                merge_configs(self._config if begun else self._opening, {"callbacks": [current]}),
                context=self._context,
                stream_mode=["values", "updates", "messages"] if streams else ["values", "updates"],
                durability="sync",
                subgraphs=True,
            )
            async for inside, mode, data in events:
                if mode == "messages":
                    self._emit(data[0], told or set())
                elif mode == "values" and not inside:
                    output = data
                elif mode == "updates":
                    if not inside and isinstance(data, dict):
                        stops |= {each.id: each for each in data.get(INTERRUPT, ())}
                    if meter := spend.meter.get():
                        await meter.refresh()
        return output, stops

    def _emit(self, message: Any, told: set[str]) -> None:
        if isinstance(message, ToolMessage) and f"tool {message.tool_call_id}" not in told:
            text = str(message.text)
            outcome = "success" if message.status == "success" else "failed"
            outcome = "denied" if text.endswith(approvals.REFUSALS) else outcome
            result = approvals.clipped(text)
            self._turn.emit({"tool_result": message.name, "outcome": outcome, "result": result})
        elif isinstance(message, AIMessage) and f"ai {message.id}" not in told:
            for chunk in messages.chunks(message):
                self._turn.emit(chunk)

    async def _messages_before(self, *, begun: bool) -> dict[str, Any]:
        """Those of the thread's earlier turns."""
        config = self._thread
        if begun:
            first = await self._input_checkpoint()
            if first is None or first.parent_config is None:
                return {}
            config = first.parent_config
        return messages.of_state(await self._graph.aget_state(config))

    async def _input_checkpoint(self) -> CheckpointTuple | None:
        wanted = {_TURN: self._id, "source": "input"}
        top = merge_configs(self._thread, {"configurable": {"checkpoint_ns": ""}})
        found = [each async for each in self._saver.alist(top, filter=wanted, limit=1)]
        return found[0] if found else None

    async def _count_steps(self, step: int) -> int:
        """LangGraph counts anew in each pass. This gives the step from which it should have."""
        if (first := self._first_step) is None:
            given = await self._input_checkpoint()
            first = given.metadata["step"] + 1 if given else step
        limit = merge_configs(self._graph.config, self._config).get("recursion_limit")
        if limit and step - first >= limit:
            raise GraphRecursionError(f"the graph has reached its recursion_limit of {limit}")
        return first

    async def _origins(self, askers: dict[str, str]) -> dict[str, list[Any]]:
        """For each interrupt, its `Origin`s. An entrypoint shares a checkpoint with its tasks."""
        found: dict[str, list[Any]] = {}
        async for saved in self._saver.alist(self._thread):
            place, step = saved.config["configurable"], saved.metadata.get("step", 0) + 1
            for task, channel, value in saved.pending_writes or ():
                for each in value if channel == INTERRUPT else ():
                    origin = [place["checkpoint_ns"], place["checkpoint_id"], task]
                    chain = found.setdefault(each.id, [])
                    at = 0 if task == askers.get(each.id) else len(chain)
                    chain.insert(at, [*origin, _answers(saved, task), step])
            if not place["checkpoint_ns"]:  # those of its subgraphs are newer
                break
        return found

    async def _resumption(self) -> Command[Any] | None:
        """An answer that its task has taken must not be sent again: it could answer the next."""
        due = {}
        for id, ((namespace, checkpoint, task, had, _), value) in self._known.resumes.items():
            place = {"checkpoint_ns": namespace, "checkpoint_id": checkpoint}
            saved = await self._saver.aget_tuple(
                merge_configs(self._thread, {"configurable": place})
            )
            if saved and _answers(saved, task) <= had:
                due[id] = value
        return Command(resume=due) if due else None


def _answers(saved: CheckpointTuple, task: str) -> int:
    writes = saved.pending_writes or ()
    return sum(len(value) for each, channel, value in writes if (each, channel) == (task, RESUME))
