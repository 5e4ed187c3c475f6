"""The user's app in the command line's tests. Each test gets a copy in its own folder."""

import asyncio
import enum
import multiprocessing
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pydantic

from casework import App, current_call


@dataclass
class Invoice:
    number: str
    amount: Decimal
    rate: float = 0


@dataclass
class Receipt:
    number: str


class Plan(enum.Enum):
    SMALL = 1
    LARGE = 2


class Account(pydantic.BaseModel):
    plan: Plan
    token: pydantic.SecretStr


def hold():
    """Says that it has begun, and blocks until it is let go."""
    Path("begun").touch()
    while not Path("go").exists():
        time.sleep(0.01)


def build(db=None):
    app = App(db)

    @app.step(retries=1, backoff=0)
    async def flaky(text: str) -> str:
        if current_call().attempt == 1:
            raise OSError(text)
        return text

    @app.effect
    async def pay(text: str) -> Receipt:
        if current_call().attempt == 1:
            raise ConnectionError(text)
        return Receipt("second try")

    @app.effect
    async def notify(number: int) -> None:
        raise ConnectionError

    @app.effect
    def in_thread() -> None:
        hold()

    @app.effect
    async def on_loop() -> None:
        hold()

    @app.step
    def fork() -> int:
        child = multiprocessing.get_context("fork").Process(target=hold, daemon=True)
        child.start()
        while not Path("begun").exists():
            time.sleep(0.01)
        child.terminate()
        child.join()
        return child.exitcode

    @app.workflow
    async def echo(ctx, value):
        return value

    @app.workflow
    async def bill(ctx, invoice: Invoice) -> Invoice:
        return invoice

    @app.workflow
    async def enrol(ctx, account: Account) -> Account:
        return account

    @app.workflow
    async def fail(ctx, message: str):
        raise ValueError(message)

    @app.workflow
    async def listen(ctx):
        return (await ctx.wait_for("goods", {"order": "a=1"})).payload

    @app.workflow
    async def settle(ctx, text: str) -> Receipt:
        await flaky(text)
        await ctx.child(echo, text)
        return await pay(text)

    @app.workflow
    async def notify_both(ctx):
        await asyncio.gather(notify(1), notify(2))

    @app.workflow
    async def call(ctx, name: str):
        return await {"in_thread": in_thread, "on_loop": on_loop, "fork": fork}[name]()

    return app


app = build()
