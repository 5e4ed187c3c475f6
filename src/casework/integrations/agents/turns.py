"""One turn of an agent: its model requests, tool calls and approvals, as calls of the run."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import Any, TypeVar

from casework import codec
from casework.db import Transaction
from casework.errors import Denied, InDoubt, Invalid
from casework.integrations.agents import approvals, effects, engine, functions, relay, spend
from casework.integrations.agents.engine import CallDefinition, RetryAfter, Work
from casework.integrations.agents.messages import Line, Reply, ToolCall, lines_of, parsed
from casework.integrations.agents.options import Options
from casework.runs import outputs
from casework.session import Scope
from casework.tasks.drafts import Draft, Grounds, TaskOptions
from casework.tasks.records import TOOL_APPROVAL, Decision

T = TypeVar("T")

LONGEST_WAIT_SECONDS = 3600
_CONNECTION_ERRORS = {"APIConnectionError", "ConnectionError", "TimeoutError", "TransportError"}

_bill: ContextVar[spend.Bill | None] = ContextVar("bill", default=None)


def retry_after(error: BaseException) -> float | None:
    """By the attributes and class names that the providers' SDKs have in common."""
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    if not isinstance(status, int):
        names = {cls.__name__ for cls in type(error).__mro__}
        return 0 if names & _CONNECTION_ERRORS else None
    if getattr(error, "code", None) == "insufficient_quota":
        return None
    if status not in (408, 429) and status < 500:
        return None
    with suppress(AttributeError, KeyError, ValueError):
        seconds = float(response.headers["retry-after"])  # type: ignore[union-attr]
        return min(seconds, LONGEST_WAIT_SECONDS) if seconds > 0 else 0
    return 0


class Turn:
    """What an agent does for one prompt. `Durable.turn` gives it."""

    def __init__(self, options: Options, name: str) -> None:
        self._options, self._name, self._run = options, name, engine.this_run()
        self._app, self._requests = options.app, 0
        #: What the model has read and said. It is asked for only when a task is opened.
        self._lines: Callable[[], Iterable[Line]] = list
        self._doubt: InDoubt | None = None

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        outermost = engine.intercept.get() is None
        with (
            engine.labelled(f"agent:{self._name}"),
            engine.setting(engine.intercept, self._effect, None),
        ):
            yield
            if outermost:
                await self._tell({"end": self._name})

    # Model requests

    async def request(
        self,
        send: Callable[[], Awaitable[Reply]],
        *,
        model: str,
        messages: Iterable[Mapping[str, Any]],
        max_tokens: int | None = None,
    ) -> Reply:
        """Makes one model request as a step, if its estimated cost fits the run's limits.

        Args:
            send: Makes the request. It may give text to the stream with `emit`.
            model: The model's name, by which the request is priced.
            messages: What is sent, in the form of OpenAI's Chat Completions or Responses. They are
                for the estimate and for approvers. Only a new prompt is stored.
            max_tokens: The most that the model may write, if the request limits that.

        Returns:
            The reply, with its tool calls' arguments parsed where they are JSON.

        Raises:
            Exception: Whatever `send` raised, once the retries are used up.
        """
        lines = list(lines_of(messages))
        prompts = [line["text"] for line in lines if line["role"] == "user"]
        new = lines[-1]["text"] if lines and lines[-1]["role"] == "user" else None

        async def work() -> dict[str, Any]:
            reply = await metered(send, self._options.price, model, lines, max_tokens)
            return {"prompt": new, "reply": reply._line(), "raw": reply.raw}

        self._requests += 1
        place = {"prompt": fingerprint(prompts[-1] if prompts else ""), "turn": self._requests}
        kept = await self._step("model", place, work, self._options.retries)
        self._lines = lambda: [*lines, kept["reply"]]
        return Reply._of(kept["reply"], kept["raw"])

    def affordable_tokens(self) -> int | None:
        """Says, inside `request`'s `send`, how much output the run's limits on spend still allow.

        Returns:
            What to send as `max_tokens`. A reply that uses them all, or has no usage, is dropped,
            and the run pauses. `None` if there is ample room, or `request` was given `max_tokens`.
        """
        return cap()

    def emit(self, chunk: Mapping[str, Any]) -> None:
        """Gives a piece of the model's output to the stream, if the agent has `stream=True`.

        Args:
            chunk: `{"text": ...}`, `{"thinking": ...}`, or `{"tool": name}` as a call begins. It
                counts only inside `request`'s `send`.
        """
        if self._options.stream and (call := engine.this_call()):
            call.emit(dict(chunk))

    async def _step(
        self,
        name: str,
        place: dict[str, Any],
        work: Work,
        retries: int = 0,
        wait: RetryAfter = retry_after,
    ) -> Any:
        return await engine.step(
            f"{self._name}.{name}", place, self._measured(work, may_pause=True), retries, wait
        )

    def _measured(self, work: Work, *, may_pause: bool) -> Work:
        app, price, listed = self._app, self._options.price, self._options.effects
        return lambda: spend.Meter(app, self._run, price, may_pause, listed).measure(work)

    # Tools

    async def call_tool(
        self,
        call: ToolCall,
        function: Callable[..., Any],
        *,
        needs_approval: bool = False,
        effect: bool = False,
    ) -> Any:
        """Calls a tool: as a step, or as an effect if it needs approval or is in `effects`.

        Args:
            call: One of a reply's `tool_calls`.
            function: Takes the arguments by name, converted to its annotations. It may be a `def`,
                an `async def`, or one of the app's steps or effects.
            needs_approval: Whether to open a task first. The approver may amend the arguments.
            effect: Whether it changes anything, such as an MCP tool that is not read-only.

        Returns:
            What to tell the model: the tool's result, or a text if the call was denied or its
            arguments do not fit.

        Raises:
            InDoubt: Nobody knows whether it happened, under `on_doubt="raise"`. Never turn this
                into text for the model, which would try again.
            Invalid: The function is the undecorated function of an effect.
            Exception: Whatever a step raised, or an effect's exception in `fails_on`.
        """
        functions.refuse_bare(self._app, call.name, function)
        arguments = parsed(call.arguments)
        try:
            typed = typed_arguments(function, arguments)
        except Invalid as misfit:
            return await self._answer(call.name, "failed", str(misfit))
        try:
            if needs_approval:
                typed |= await self._approve(call.name, arguments, function, typed)
            result = await self._invoke(
                call,
                partial(_awaited, function, typed),
                function,
                typed,
                effects.defaults_of(function),
                effect=needs_approval or effect,
            )
        except Denied as denial:
            return await self._denied(call.name, denial)
        return await self._answer(call.name, "success", result)

    async def _invoke(
        self,
        call: ToolCall,
        work: Work,
        function: Any,
        arguments: Mapping[str, Any],
        defaults: Mapping[str, Any],
        *,
        effect: bool,
        context: Any = None,
    ) -> Any:
        if self._makes_effect_of(call.name, function, changes=effect):
            return await self._as_effect(call.name, work, arguments, defaults)

        async def answer() -> dict[str, Any]:
            return {"result": await work()}

        alone = partial(functions.is_effect, self._app, function)
        return (await self._as_step(call.name, {"call": call.id}, answer, alone, context))["result"]

    def _makes_effect_of(self, tool: str, function: Any, *, changes: bool) -> bool:
        listed = tool in self._options.effects
        if not functions.is_effect(self._app, function):
            if (listed or changes) and (inner := functions.calls_an_effect(self._app, function)):
                raise effects.nested(tool, inner)
            return listed or changes
        if listed:
            raise Invalid(f"the tool {tool} is an effect already: give its options to app.effect")
        return False

    async def _as_effect(
        self,
        tool: str,
        work: Work,
        arguments: Mapping[str, Any],
        defaults: Mapping[str, Any],
        **usual: Any,
    ) -> Any:
        given = {**arguments, **effects.storable(defaults), **arguments}  # the model's first
        name, options = f"{self._name}.effect.{tool}", usual | self._options.effects.get(tool, {})
        definition = effects.define(name, self._measured(work, may_pause=False), given, options)
        return await self._effect(definition, (), given, tool)

    async def _as_step(
        self,
        tool: str,
        place: dict[str, Any],
        work: Callable[[], Awaitable[dict[str, Any]]],
        is_effect: Callable[[], bool],
        context: Any,
    ) -> dict[str, Any]:
        """One step, and one more for each effect that the tool calls."""
        outcomes: relay.Outcomes = {}

        async def relayed() -> dict[str, Any]:
            calls = relay.Relay(outcomes, None if context is None else type(context))

            async def intercept(definition: CallDefinition, args: Any, kwargs: Any) -> Any:
                return await calls.call(definition, args, kwargs, alone=is_effect())

            noticed: list[Any] = []
            with (
                engine.setting(engine.intercept, intercept, None),
                engine.setting(engine.noticed_effects, noticed, None),
            ):
                try:
                    kept = await work()
                except (relay.Stopped, Exception, BaseExceptionGroup):
                    if not calls.wanted:
                        calls.refuse_changed(lambda _: True)
                        raise
            calls.refuse_changed(lambda _: True)
            if calls.wanted:
                return {"wants": calls.wanted[""]}
            relay.refuse_unawaited(noticed)
            return kept

        for made in count():
            again = {"effects": made} if made else {}
            kept: dict[str, Any] = await self._step(f"tool.{tool}", place | again, relayed)
            if "wants" not in kept:
                break
            call = self._effect(*relay.rebuild(self._app, kept["wants"], context))
            outcomes[tuple(kept["wants"]["key"])] = await outcome_of(call)
        return kept

    async def _effect(
        self, definition: CallDefinition, args: Any, kwargs: Any, tool: str | None = None
    ) -> Any:
        options = self._options
        definition = engine.approved_by(definition, options.approvers, options.approve_within)
        return await engine.effect(definition, args, kwargs, self._grounds(tool or definition.name))

    @contextmanager
    def _noting_doubt(self) -> Iterator[None]:
        """Around a tool whose exceptions go to hooks, which may make text of them."""
        try:
            yield
        except InDoubt as doubt:
            self._doubt = doubt
            raise

    def _raise_doubt(self) -> None:
        if self._doubt and self._run.patched("doubt ends a turn"):
            raise self._doubt

    # Approvals

    async def _approve(
        self, tool: str, arguments: dict[str, Any], function: Any, typed: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The arguments that were amended, or all of them if there is no function to judge by."""
        decision = await self._ask_about(tool, arguments, function, typed)
        if not decision.approved:
            raise approvals.refusal(decision)
        return dict(decision.proposal) if decision.amended else {}

    async def _ask_about(
        self,
        tool: str,
        arguments: dict[str, Any],
        function: Any,
        typed: Mapping[str, Any],
        details: Any = None,
        *,
        amendable: bool = True,
    ) -> Decision[Any]:
        summary = f"May the agent {self._name} call {tool}?"
        options = self._task_options(TOOL_APPROVAL) | TaskOptions(evidence=details)
        draft = approvals.ToolApproval(summary, arguments, function, typed, **options)
        draft.amendable = amendable
        return await self._ask(draft, tool)

    def _task_options(self, kind: str) -> TaskOptions:
        starters = [*filter(None, [self._run.started_by]), *self._run.ledger.earlier_starters]
        return TaskOptions(
            kind=kind,
            roles=self._options.approvers,
            exclude=starters,
            due=self._options.approve_within,
        )

    async def _ask(self, draft: Draft, about: str) -> Decision[Any]:
        draft.grounds = self._grounds(about)
        return await engine.ask(draft)

    def _grounds(self, tool: str) -> Grounds:
        """Run as a task is opened, and so never in a replay."""
        lines, run = self._lines, self._run

        def grounds(tx: Transaction, scope: Scope, task_id: str, given: Any) -> Any:
            if not (self._options.approvers or run.started_by):
                raise Invalid(
                    f"anyone could approve {tool}, even whoever asked for it: give Durable"
                    " approvers=, or start the run with by="
                )
            if self._options.stream:
                outputs.announce(tx, scope, {"approval": tool, "task": task_id})
            return approvals.evidence(tx, scope.tenant, run.run_id, lines(), given)

        return grounds

    # The stream

    async def _denied(self, tool: str, denial: Denied | Decision[Any]) -> str:
        return await self._answer(tool, "denied", str(approvals.refusal(denial)))

    async def _answer(self, tool: str, outcome: str, result: T) -> T:
        text = None if result is None else approvals.clipped(str(result))
        await self._tell({"tool_result": tool, "outcome": outcome, "result": text})
        return result

    async def _tell(self, chunk: dict[str, Any]) -> None:
        """A patch for each moment, so that a live run survives a change of `stream`."""
        patch = f"agent {self._name:.100} streams at {self._run.loop.now}"
        if self._run.patched(patch) if self._options.stream else self._run.patches.get(patch):
            work = partial(outputs.announce, value=chunk)
            await engine.write(f"{self._name}.stream", work)


async def metered(
    send: Callable[[], Awaitable[Reply]],
    price: spend.Price | None,
    model: str,
    sent: object,
    max_tokens: int | None,
) -> Reply:
    quote = partial(spend.estimate, price, model, len(str(sent)))
    async with spend.billed(model, quote, max_tokens) as bill:
        # With no meter, or a framework that `send` uses would charge the request again.
        with engine.setting(_bill, bill, None), engine.setting(spend.meter, None, None):
            reply = await send()
    if not isinstance(reply, Reply):
        raise Invalid(f"a model request must return a Reply, not {type(reply).__name__}")
    bill.settle(spend.cost(price, model, reply), reply.usage.output_tokens if reply.usage else 0)
    return reply


def cap() -> int | None:
    return bill.cap() if (bill := _bill.get()) else None


async def outcome_of(call: Awaitable[Any]) -> tuple[Any, Exception | None]:
    """Doubt is no outcome: a tool or its framework could turn it into text for the model."""
    try:
        return await call, None
    except InDoubt:
        raise
    except Denied as denial:
        return None, approvals.refusal(denial)
    except Exception as error:
        return None, error


def fingerprint(text: str) -> str:
    return codec.digest(codec.canonical(text, codec.ANY, "the prompt"))[:16]


def typed_arguments(function: Callable[..., Any], arguments: Any) -> dict[str, Any]:
    if not isinstance(arguments, dict):
        raise Invalid("the arguments must be a JSON object")
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as misfit:
        raise Invalid(f"the arguments do not fit: {misfit}") from None
    return {
        name: codec.Shape.of(function, name, {}).conform(value, f"the argument {name}")
        for name, value in arguments.items()
    }


async def _awaited(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(**arguments)
    result = await asyncio.to_thread(function, **arguments)
    return await result if inspect.isawaitable(result) else result
