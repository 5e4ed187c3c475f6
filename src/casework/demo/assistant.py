"""A support agent for `casework demo --serve`. Its model is a script, so it needs no key."""

from decimal import Decimal

from pydantic_ai import Agent, ModelMessage, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from casework.api.app import App
from casework.demo.workflows import World
from casework.engine.context import Context
from casework.integrations.pydantic_ai import Durable

_SCRIPT: list[list[TextPart | ToolCallPart]] = [
    [TextPart("Let me look at that order."), ToolCallPart("look_up", {"order": "A-5521"})],
    [ToolCallPart("refund_order", {"order": "A-5521", "amount": "64.00"})],
    [TextPart("I am sorry about the lamp. 64.00 EUR is on its way back to your card.")],
]
_PRICE_A_TOKEN = Decimal("0.000004")


def add_assistant(app: App, world: World) -> None:
    async def respond(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        await world.ask("the model", 1.8)
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        usage = RequestUsage(input_tokens=412 + 96 * turn, output_tokens=38 - 5 * turn)
        return ModelResponse(_SCRIPT[turn], usage=usage)

    async def look_up(order: str) -> dict[str, str]:
        await world.ask("the order book", 0.5)
        return {"item": "Desk lamp", "paid": "64.00 EUR", "courier's note": "box was crushed"}

    @app.effect
    async def refund_order(order: str, amount: Decimal) -> str:
        await world.ask("the bank", 1.4)
        return f"refunded {amount} EUR for {order}"

    durable = Durable(app, price=lambda response: response.usage.total_tokens * _PRICE_A_TOKEN)
    model = FunctionModel(respond, model_name="scripted")
    agent = Agent(model, name="support", tools=[look_up, refund_order], capabilities=[durable])

    @app.workflow
    async def answer_customer(ctx: Context, message: str) -> str:
        return (await agent.run(message)).output
