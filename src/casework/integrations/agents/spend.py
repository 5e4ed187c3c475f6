"""Holding model requests to the run's limit on spend, from inside the step that makes them."""

import re
import sys
from bisect import bisect
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from importlib import import_module
from typing import Any, NoReturn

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
#: What a request costs if so many tokens are written, or `None` if its model has no price.
Quote = Callable[[int], Decimal | None]

_CHARACTERS_A_TOKEN = 4
_USUAL_OUTPUT_TOKENS = 256
# Providers refuse a `max_tokens` above what the model can write, which is 16,384 for many.
_HIGHEST_CAP = 16_000
_CUT_SHORT = "length", "max_tokens", "incomplete"
# Some SDKs raise in place of giving a response that has reached its `max_tokens`.
_RAISED_WHEN_CUT = re.compile(
    r"response\.incomplete|max_output_tokens|finish_?reason\W*length|LengthFinish"
)
# By a module that a framework's agents need.
_ADAPTERS = {
    "agents.run_config": "openai_agents.durable",
    "langchain_core.language_models.chat_models": "langgraph.prices",
    "pydantic_ai.agent": "pydantic_ai.prices",
}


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
        watch_frameworks()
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

    def exceeded_by(self, call: engine.CurrentCall, amount: Decimal) -> str | None:
        """The name of a limit that has no room for it."""
        ledger = self.run.ledger
        limit = ledger.terms.spend
        if limit and ledger.spent + engine.unrecorded_spend(call) + amount > Decimal(limit):
            return "spend"
        return "tree_spend" if self._tree_room is not None and amount > self._tree_room else None

    def admit(self, call: engine.CurrentCall, model: str, estimate: Decimal | None) -> None:
        """Stops the step, and has its run paused, unless the request fits the run's limits."""
        if self.run.ledger.terms.spend is None and self._tree_room is None:
            return
        if estimate is None:
            why = f"the model {model:.200} has no known price: give Durable a price=, and resume"
            self._pause = lambda tx, row, now: control.pause(
                tx, row, AuditStamp("its limit on spend", why, now)
            )
        elif limit := self.exceeded_by(call, estimate):
            self.stop_at(limit)
        if self._pause:
            raise engine.Paused

    def stop_at(self, limit: str) -> NoReturn:
        self._pause = partial(limits.exhaust, name=limit)
        raise engine.Paused

    def count(self, amount: Decimal) -> None:
        if self._tree_room is not None:
            self._tree_room -= amount


meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


@cache
def _watch(adapter: str) -> None:
    with suppress(Invalid):  # its extra is not installed
        import_module(f"casework.integrations.{adapter}").meter_sub_agents()


def watch_frameworks() -> None:
    """A tool may run an agent of any framework that the program has imported."""
    for module, adapter in _ADAPTERS.items():
        if module in sys.modules:
            _watch(adapter)


class Bill:
    """One request's. Its estimate is charged first, and stands if the request is interrupted."""

    def __init__(self, model: str, quote: Quote, max_tokens: int | None = None) -> None:
        self._quote, self._most = quote, max_tokens
        self._call, self._meter = engine.this_call(), meter.get()
        self._estimate = quote(max_tokens or _USUAL_OUTPUT_TOKENS)
        #: The limit that has no room for a long response, and whether the request was told so.
        self._limit, self._is_capped = "", False
        if self._call and self._meter:
            self._meter.admit(self._call, model, self._estimate)
            if not max_tokens and self._estimate is not None:
                self._fit(partial(self._meter.exceeded_by, self._call))
        self._add(self._estimate or Decimal())

    def _fit(self, exceeded_by: Callable[[Decimal], str | None]) -> None:
        def limit_at(tokens: int) -> str:
            return exceeded_by(self._quote(tokens) or Decimal()) or ""

        if limit_at(_HIGHEST_CAP):
            lengths = range(_HIGHEST_CAP)
            too_long = bisect(lengths, "", lo=_USUAL_OUTPUT_TOKENS + 1, key=limit_at)
            self._most, self._limit = too_long - 1, limit_at(too_long)

    def cap(self) -> int | None:
        """For a request with no `max_tokens` and little room left, the one that it must send."""
        self._is_capped = bool(self._limit)
        return self._most if self._is_capped else None

    def settle(self, cost: Decimal | None, output_tokens: int = 0, ending: object = None) -> None:
        """`ending` is the provider's reason for the response's end."""
        is_unknown = not (output_tokens or ending)
        is_cut = output_tokens >= (self._most or 0) or str(ending).lower() in _CUT_SHORT
        self._close(cost, stop=is_cut or is_unknown)

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, Exception) or engine.lost_reply(error):
            return
        status = getattr(error, "status_code", None)
        if self._is_capped and status is None and _RAISED_WHEN_CUT.search(repr(error)):
            self._close(self._quote(self._most or 0), stop=True)
        else:  # a bad request may be the cap's doing, which a higher limit takes away
            self._close(Decimal(), stop=status in (400, 422))

    def _close(self, cost: Decimal | None, *, stop: bool) -> None:
        """What the cap may have spoilt is dropped, and asked for again after the pause."""
        if cost is not None:
            self._add(cost - (self._estimate or 0))
            self._estimate = cost
        if stop and self._is_capped and self._meter:
            self._meter.stop_at(self._limit)

    def _add(self, amount: Decimal) -> None:
        if self._call and amount:
            engine.adjust_spend(self._call, amount)
        if self._meter:
            self._meter.count(amount)


@asynccontextmanager
async def billed(model: str, quote: Quote, max_tokens: int | None) -> AsyncIterator[Bill]:
    """Around one request."""
    if current := meter.get():
        await current.refresh()
    bill = Bill(model, quote, max_tokens)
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


def expected_usage(characters: int, output_tokens: int) -> Usage:
    return Usage(characters // _CHARACTERS_A_TOKEN, output_tokens)


def priced(price: Price, response: Any) -> Decimal:
    return check_amount(price(response), "what price= returns")


def guessed(price: Price, response: Any) -> Decimal:
    try:
        return priced(price, response)
    except Exception:  # it needs something that only a real response has
        return Decimal()


def estimate(price: Price | None, model: str, characters: int, tokens: int) -> Decimal | None:
    reply = Reply(model_name=model, usage=expected_usage(characters, tokens))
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
