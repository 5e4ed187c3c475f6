"""Holding model requests to the run's limit on spend, from inside the step that makes them."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from casework.api.app import App
from casework.db import Transaction
from casework.errors import Invalid
from casework.extras import needs
from casework.integrations.agents import engine
from casework.integrations.agents.messages import Reply, Usage
from casework.journal import rows
from casework.journal.rows import RunRow
from casework.names import check_amount
from casework.runs import control, limits, tallies
from casework.runs.audit import AuditStamp

Price = Callable[[Any], Decimal | float]

_CHARACTERS_A_TOKEN = 4
_USUAL_OUTPUT_TOKENS = 256


@dataclass
class Meter:
    """Of one attempt of an agent's step or effect. Agents that run inside it share it."""

    app: App
    run: engine.WorkflowInstance
    price: Price | None
    #: False in an effect, which cannot be started again, and so is left in doubt.
    may_pause: bool
    #: The tools that the agent names in `effects`.
    effects: Collection[str]
    #: What was left of the limits on the run's trees when they were last read, less all since.
    _tree_room: Decimal | None = None
    _pause: Callable[[Transaction, RunRow, int], None] | None = None

    async def measure(self, work: engine.Work) -> Any:
        """A framework may wrap `Paused`, or swallow it."""
        await self.refresh()
        with engine.setting(meter, self, None):
            try:
                result = await work()
            except (engine.Paused, Exception, BaseExceptionGroup):
                if self._pause is None:
                    raise
        if (pause := self._pause) is None:
            return result
        if not self.may_pause:
            raise Invalid(
                "an agent inside the effect was stopped: its next request does not fit the run's"
                " limit on spend, or its model has no known price and needs price="
            )
        run = self.run.tenant, self.run.run_id
        await self.app._session.change(lambda tx, scope: pause(tx, rows.lock(tx, *run), scope.now))
        raise engine.Paused

    async def refresh(self) -> None:
        """Other runs of the tree spend meanwhile."""
        terms, call = self.run.ledger.terms, engine.this_call()
        if call and terms.tree_spend is not None:
            unrecorded = engine.unrecorded_spend(call)
            room = await self.app._session.query(
                lambda tx, scope: tallies.spend_left(tx, call.tenant, terms.trees)
            )
            self._tree_room = room - unrecorded

    def admit(self, call: engine.CurrentCall, model: str, estimate: Decimal | None) -> None:
        """Stops the step, and has its run paused, unless the request fits the run's limits."""
        ledger = self.run.ledger
        limit = ledger.terms.spend
        if limit is None and self._tree_room is None:
            return
        if estimate is None:
            why = f"the model {model:.200} has no known price: give Durable a price=, and resume"
            self._pause = lambda tx, row, now: control.pause(
                tx, row, AuditStamp("its limit on spend", why, now)
            )
        elif limit and ledger.spent + engine.unrecorded_spend(call) + estimate > Decimal(limit):
            self._pause = partial(limits.exhaust, name="spend")
        elif self._tree_room is not None and estimate > self._tree_room:
            self._pause = partial(limits.exhaust, name="tree_spend")
        if self._pause:
            raise engine.Paused

    def count(self, amount: Decimal) -> None:
        if self._tree_room is not None:
            self._tree_room -= amount


meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


class Bill:
    """One request's. Its estimate is charged first, and stands if the request is interrupted."""

    def __init__(self, model: str, estimate: Decimal | None) -> None:
        self._estimate, self._call = estimate, engine.this_call()
        self._meter = meter.get()
        if self._call and self._meter:
            self._meter.admit(self._call, model, estimate)
        self._add(estimate or Decimal())

    def settle(self, cost: Decimal | None) -> None:
        if cost is not None:
            self._add(cost - (self._estimate or 0))
            self._estimate = cost

    def fail(self, error: BaseException) -> None:
        if isinstance(error, Exception) and not engine.lost_reply(error):
            self.settle(Decimal())

    def _add(self, amount: Decimal) -> None:
        if self._call and amount:
            engine.adjust_spend(self._call, amount)
        if self._meter:
            self._meter.count(amount)


@asynccontextmanager
async def billed(model: str, estimate: Decimal | None) -> AsyncIterator[Bill]:
    """Around one request. `estimate` is `None` if the model has no price."""
    if current := meter.get():
        await current.refresh()
    bill = Bill(model, estimate)
    try:
        yield bill
    except BaseException as error:
        bill.fail(error)
        raise


async def refuse_under_limit(app: App, call: engine.CurrentCall, model: str) -> None:
    """For a model with no price, in a step of the app's own, which cannot wait for one."""
    given = await app._session.query(
        lambda tx, scope: limits.of_run(tx, rows.get(tx, call.tenant, call.run_id))
    )
    if given.spend is not None or given.tree_spend is not None:
        raise Invalid(
            f"the run has a limit on spend, and the model {model:.200} has no known price: give"
            " Durable a price="
        )


def expected_usage(characters: int, max_tokens: int | None) -> Usage:
    return Usage(characters // _CHARACTERS_A_TOKEN, max_tokens or _USUAL_OUTPUT_TOKENS)


def priced(price: Price, response: Any) -> Decimal:
    return check_amount(price(response), "what price= returns")


def guessed(price: Price, response: Any) -> Decimal:
    try:
        return priced(price, response)
    except Exception:  # it needs something that only a real response has
        return Decimal()


def estimate(price: Price | None, model: str, usage: Usage) -> Decimal | None:
    reply = Reply(model_name=model, usage=usage)
    return guessed(price, reply) if price else cost(None, model, reply)


def cost(price: Price | None, model: str, reply: Reply) -> Decimal | None:
    """`model` is the name that was asked for, which may be better known than the one answering."""
    if reply.usage is None:
        return None
    if price:
        return priced(price, reply)
    with needs("agents", "the price of a model"):
        import genai_prices

    for name in filter(None, (reply.model_name, model)):
        try:
            usage = genai_prices.Usage(**vars(reply.usage))
            return genai_prices.calc_price(usage, name.rpartition("/")[2]).total_price
        except (LookupError, ValueError):
            continue
    return None
