"""Functions whose annotations name what is imported only for type checkers, or nowhere."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import BaseModel

if TYPE_CHECKING:
    import decimal as exact

    from stubs_for_checkers import Account, Client

    from casework import Context

    from support.replay_values import Money


async def double(ctx: Context, amount: exact.Decimal) -> exact.Decimal:
    return amount * 2


def price(client: Client | None = None) -> Money:
    from support.replay_values import MONEY

    return MONEY


async def close(ctx: Context, account: Account) -> None: ...


@dataclass
class Transfer:
    account: Account


async def send(ctx: Context, transfer: Transfer) -> None: ...


def find() -> Account:
    return Transfer("DE89")


def define_with_alias(app):
    Amounts = list[int]  # noqa: N806

    @app.workflow
    async def total(ctx, amounts: Amounts) -> int:
        return sum(amounts)


class Basket(BaseModel):
    first: Later


class Later(BaseModel):
    name: str
