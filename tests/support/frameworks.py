"""One support agent in each framework, written as that framework's users write it.

Each builder returns an `async def` from a prompt to the answer. `approve` names the tools that the
framework itself is told to have approved, and `mcp` is the script of an MCP server. The SDKs
give a server five seconds to start or to accept a connection, which a busy machine can miss, so
they are told to wait longer.
"""

import functools
import json
import os
import ssl
import sys

from casework.integrations import agents

from support import PATIENCE

# No SDK may report to its maker.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    FASTMCP_CHECK_FOR_UPDATES="off",
    PYDANTIC_AI_NO_BANNER="1",
)
os.environ["FASTMCP_CLIENT_DISCONNECT_TIMEOUT"] = str(PATIENCE)


@functools.cache
def _tls():
    """Loading the usual certificates for each client would take longer than its test."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def client(url):
    import openai

    http = openai.DefaultAsyncHttpxClient(verify=_tls(), trust_env=False)
    return openai.AsyncOpenAI(
        base_url=url, api_key="none", max_retries=0, timeout=2 * PATIENCE, http_client=http
    )


def pydantic_ai_model(url, model="gpt-4o"):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(model, provider=OpenAIProvider(openai_client=client(url)))


def pydantic_ai(app, url, tools, *, approve=(), model="gpt-4o", most=None, mcp=None, **options):
    from pydantic_ai import Agent, Tool

    from casework.integrations.pydantic_ai import Durable

    toolsets = []
    if mcp:
        from fastmcp.client.transports import StdioTransport
        from pydantic_ai.mcp import MCPToolset

        server = StdioTransport(sys.executable, mcp, keep_alive=False)
        toolsets.append(MCPToolset(server, id="bank", init_timeout=PATIENCE))
    agent = Agent(
        pydantic_ai_model(url, model),
        name="support",
        tools=[Tool(each, requires_approval=each.__name__ in approve) for each in tools],
        toolsets=toolsets,
        model_settings={"max_tokens": most} if most else None,
        capabilities=[Durable(app, **options)] if app else [],
    )

    async def ask(prompt):
        return (await agent.run(prompt)).output

    return ask


def openai_agents_model(url, model="gpt-4o"):
    from agents import OpenAIResponsesModel

    return OpenAIResponsesModel(model, client(url))


def openai_agents(app, url, tools, *, approve=(), model="gpt-4o", most=None, mcp=None, **options):
    from agents import Agent, ModelSettings, Runner, function_tool
    from agents.mcp import MCPServerStdio

    from casework.integrations.openai_agents import Durable

    server = {"command": sys.executable, "args": mcp}
    servers = [MCPServerStdio(server, client_session_timeout_seconds=PATIENCE)] if mcp else []
    agent = Agent(
        "support",
        model=openai_agents_model(url, model),
        model_settings=ModelSettings(max_tokens=most),
        tools=[function_tool(each, needs_approval=each.__name__ in approve) for each in tools],
        mcp_servers=servers,
    )
    run = Durable(app, agent, **options).run if app else functools.partial(Runner.run, agent)

    async def ask(prompt):
        return (await run(prompt)).final_output

    ask.agent = agent
    return ask


def langchain_model(url, model="gpt-4o", most=None):
    import openai
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model=model,
        base_url=url,
        api_key="none",
        max_retries=0,
        timeout=2 * PATIENCE,
        max_completion_tokens=most,
        stream_usage=True,
        use_responses_api=False,
        http_client=openai.DefaultHttpxClient(verify=_tls(), trust_env=False),
        http_async_client=openai.DefaultAsyncHttpxClient(verify=_tls(), trust_env=False),
    )


def langgraph(app, url, tools, *, approve=(), model="gpt-4o", most=None, **options):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_core.tools import BaseTool, tool

    from casework.integrations.langgraph import Durable

    graph = create_agent(
        langchain_model(url, model, most),
        [x if isinstance(x, BaseTool) else tool(x, description=x.__name__) for x in tools],
        middleware=[HumanInTheLoopMiddleware(dict.fromkeys(approve, True))] if approve else [],
    )
    support = Durable(app, graph, name="support", **options) if app else graph

    async def ask(prompt):
        return (await support.ainvoke({"messages": [("user", prompt)]}))["messages"][-1].text

    return ask


def plain_loop(app, url, tools, *, approve=(), model="gpt-4o", most=None, **options):
    """A fourth adapter, from the public parts alone."""
    support, api = agents.Durable(app, name="support", **options), client(url)
    by_name = {each.__name__: each for each in tools}

    async def send(turn, messages):
        limit = most or turn.affordable_tokens()
        made = await api.chat.completions.create(model=model, messages=messages, max_tokens=limit)
        message, used = made.choices[0].message, made.usage
        calls = [
            agents.ToolCall(each.id, each.function.name, each.function.arguments)
            for each in message.tool_calls or ()
        ]
        for chunk in [{"tool": each.name} for each in calls] or [{"text": message.content}]:
            turn.emit(chunk)
        return agents.Reply(
            text=message.content or "",
            tool_calls=calls,
            model_name=made.model,
            usage=used and agents.Usage(used.prompt_tokens, used.completion_tokens),
            raw=message.to_dict(exclude_none=True),
        )

    async def ask(prompt):
        messages = [{"role": "user", "content": prompt}]
        async with support.turn() as turn:
            while True:
                request = functools.partial(send, turn, messages)
                reply = await turn.request(request, model=model, messages=messages, max_tokens=most)
                if not reply.tool_calls:
                    return reply.text
                messages.append(reply.raw)
                for call in reply.tool_calls:
                    needed = call.name in approve
                    said = await turn.call_tool(call, by_name[call.name], needs_approval=needed)
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": str(said)})

    return ask


FRAMEWORKS = [pydantic_ai, openai_agents, langgraph]


def serve(build, app, url, *tools, **options):
    """Registers the workflow `chat`, which returns what the scripted model's tools answered."""
    ask = build(app, url, tools, **options)

    @app.workflow
    async def chat(ctx, prompt: str = "Help!"):
        return json.loads(await ask(prompt))
