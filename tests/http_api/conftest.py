from dataclasses import dataclass
from decimal import Decimal

import pytest

from casework import App

from support.api import as_alice


@dataclass
class Order:
    number: str
    amount: Decimal


def define(app):
    @app.workflow
    async def echo(ctx, value):
        return value

    @app.workflow
    async def bill(ctx, order: Order) -> Order:
        return order

    @app.workflow(case=lambda order: ("order", {"order": order["number"]}))
    async def receive(ctx, order):
        return (await ctx.wait_for("paid", {"order": order["number"]})).payload


@pytest.fixture
async def api(app):
    """Alice's client, with all scopes, of an app with three workflows."""
    define(app)
    async with as_alice(app) as api:
        yield api


@pytest.fixture
async def lone_app(sqlite_db, clock):
    """For what is settled before any database is asked."""
    async with App(sqlite_db, clock=clock) as app:
        define(app)
        yield app


@pytest.fixture
async def lone_api(lone_app):
    async with as_alice(lone_app) as api:
        yield api
