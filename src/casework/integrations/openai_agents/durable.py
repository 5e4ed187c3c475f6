"""The SDK's own loop is workflow code, over copies of the agents that make calls of the run."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Unpack

from agents import (
    Agent,
    GuardrailFunctionOutput,
    Handoff,
    RunConfig,
    Runner,
    RunResult,
    TResponseInputItem,
)
from agents.models.interface import Model
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from casework.api.app import App
from casework.errors import Invalid
from casework.integrations import agents
from casework.integrations.agents import effects, engine, spend
from casework.integrations.openai_agents import models, tools
from casework.integrations.openai_agents.models import current_turn


class Durable:
    """An agent of the OpenAI Agents SDK, whose model requests, tools and guardrails are steps.

    A tool that needs approval is an effect, and so is an MCP tool that is not marked read-only.
    The same holds for the agents that it hands off to, or calls as tools. No agent is changed.

    Args:
        app: The app whose workflows run the agent.
        agent: The agent that a turn starts with.
        name: Stands in for the agent's name in the names of its calls.
        **options: See `DurableOptions`. `price` is given a `Reply`.

    Raises:
        Invalid: An argument is malformed, or the agent has a tool that could not be made safe.
    """

    def __init__(
        self,
        app: App,
        agent: Agent[Any],
        *,
        name: str | None = None,
        **options: Unpack[agents.DurableOptions],
    ) -> None:
        if not isinstance(agent, Agent):
            raise Invalid(f"Durable takes an Agent after the App, not {type(agent).__name__}")
        self._agent, self._core = agent, agents.Durable(app, name=name or agent.name, **options)
        self._config = RunConfig()
        for tool in agent.tools:
            tools.check(app, tool)

    async def run(
        self,
        input: str | list[TResponseInputItem],
        *,
        agent: Agent[Any] | None = None,
        **options: Any,
    ) -> RunResult:
        """Runs one turn. Await it in a workflow.

        Args:
            input: A prompt, or an earlier result's `to_input_list()` with a new message.
            agent: The agent to start with instead, such as an earlier result's `last_agent`.
            **options: Those of `Runner.run`, such as `context`, `max_turns` and `run_config`, but
                not `session`. The SDK's tracing is off, since each replay would send it again.

        Returns:
            The SDK's result.

        Raises:
            InDoubt: Nobody knows whether a tool's effect happened, under `on_doubt="raise"`.
            Invalid: This is not workflow code, or a tool could not be made safe.
        """
        if options.get("session") is not None:
            raise Invalid(
                "a session would be written again by each replay: keep result.to_input_list() in"
                " the workflow instead"
            )
        first = self._agent
        reached = _reached_from(first)
        self._core._options.require_tools(
            [tool.name for each in reached for tool in each.tools],
            complete=not any(map(_hides_tools, reached)),
        )
        meter_sub_agents()
        options["run_config"] = options.get("run_config") or self._config
        async with self._core.turn() as turn:
            with engine.setting(current_turn, turn, None), tools.unwrapping():
                result = await Runner.run(agent or first, input, **options)
        # So that `result.last_agent is billing` holds, as it does without casework.
        result._last_agent = getattr(result.last_agent, "_original", result.last_agent)
        return result


def _reached_from(first: Agent[Any]) -> list[Agent[Any]]:
    reached = [first]
    for agent in reached:
        named = (each for each in agent.handoffs if isinstance(each, Agent))
        reached += [each for each in named if not any(each is known for known in reached)]
    return reached


def _hides_tools(agent: Agent[Any]) -> bool:
    hands_off = any(isinstance(each, Handoff) for each in agent.handoffs)
    return bool(agent.mcp_servers) or hands_off or any(map(tools.is_agent, agent.tools))


def meter_sub_agents() -> None:
    if not isinstance(runner := get_default_agent_runner(), _Runner):
        set_default_agent_runner(_Runner(runner))


class _Runner(AgentRunner):
    """Every run of the SDK comes by here, also one that a tool or a guardrail starts."""

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _adapted(starting_agent, options) as agent:
            return await self._inner.run(agent, input, **options)

    def run_sync(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _adapted(starting_agent, options) as agent:
            return self._inner.run_sync(agent, input, **options)

    def run_streamed(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _adapted(starting_agent, options) as agent:
            return self._inner.run_streamed(agent, input, **options)


@contextmanager
def _adapted(agent: Agent[Any], options: dict[str, Any]) -> Iterator[Agent[Any]]:
    """Inside a step, an agent's requests are only counted."""
    outer = current_turn.get() if engine.in_workflow() else None
    if outer is None and spend.meter.get() is None:
        yield agent
        return
    given = options.get("run_config") or {}
    config = RunConfig(**given) if isinstance(given, dict) else given
    options["run_config"] = replace(
        config,
        model=models.recorded(config.model) if isinstance(config.model, Model) else config.model,
        model_provider=models.Provider(config.model_provider),
        tracing_disabled=config.tracing_disabled or outer is not None,
    )
    with engine.setting(current_turn, outer and agents.Turn(outer._options, outer._name), None):
        yield _Copies(durable=outer is not None).of(agent)


class _Copies:
    def __init__(self, *, durable: bool) -> None:
        self._durable = durable
        self._made: dict[int, Agent[Any]] = {}

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        agent = getattr(agent, "_original", agent)
        if id(agent) in self._made:
            return self._made[id(agent)]
        made = self._made[id(agent)] = copy.copy(agent)
        vars(made)["_original"] = agent
        if isinstance(agent.model, Model):
            made.model = models.recorded(agent.model)
        made.handoffs = [self._handoff(each) for each in agent.handoffs]
        if self._durable:
            _make_durable(made)
        else:
            _replace_tools(made, tools.inside_a_step)
        return made

    def _handoff(self, handoff: Any) -> Any:
        if not isinstance(handoff, Handoff):
            return self.of(handoff)

        async def hand_off(*given: Any) -> Agent[Any]:
            return self.of(await handoff.on_invoke_handoff(*given))

        made = copy.copy(handoff)
        made.on_invoke_handoff = hand_off
        return made


def _replace_tools(agent: Agent[Any], replacement: Callable[[Any], Any]) -> None:
    async def get_all_tools(*given: Any) -> list[Any]:
        return [replacement(tool) for tool in await type(agent).get_all_tools(agent, *given)]

    vars(agent)["get_all_tools"] = get_all_tools


def _make_durable(agent: Agent[Any]) -> None:
    _replace_tools(agent, tools.durable)
    agent.mcp_servers = [tools.server(each) for each in agent.mcp_servers]
    agent.input_guardrails = [_guardrail(each) for each in agent.input_guardrails]
    agent.output_guardrails = [_guardrail(each) for each in agent.output_guardrails]
    if agent.model_settings.retry:  # its waits are random, and `retries` does the same job
        agent.model_settings = replace(agent.model_settings, retry=None)


def _guardrail(guardrail: Any) -> Any:
    check: Callable[..., Any] = guardrail.guardrail_function
    name = guardrail.get_name()

    async def as_step(*given: Any) -> Any:
        async def work() -> dict[str, Any]:
            verdict = check(*given)
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
            return {**vars(verdict), "output_info": effects.restorable(verdict.output_info)}

        turn = models.this_turn()
        kept = await turn._step(f"guardrail.{name}", {}, work, turn._options.retries)
        return GuardrailFunctionOutput(**kept)

    return replace(guardrail, guardrail_function=as_step, name=name)
