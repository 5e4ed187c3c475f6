import asyncio
import dataclasses
import functools
import inspect
import logging  # noqa: F401
import os  # noqa: F401
import random
import secrets  # noqa: F401
import time
import uuid
from datetime import UTC, date, datetime
from time import time as seconds  # noqa: F401
from uuid import UUID, uuid4

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field

from casework import NeedsRepair

from support import PATIENCE, reaches
from support.replay import as_format_1, finish, outcome

SHARED = random.Random(7)
LARGE_TABLE = [[[str] for _ in range(40)] for _ in range(40)] + [[[uuid4]]]


def stamp():
    return datetime.now(UTC)


def checked_stamp(amount):
    if amount < 0:
        raise ValueError(amount)
    return stamp()


def or_now(given=None):
    return given or datetime.now(UTC)


def unless_given(given):
    if given:
        return given
    return uuid4()


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


@passing_through
def decorated():
    return uuid.uuid4()


def importing():
    from secrets import token_hex

    return token_hex()


class Ids:
    def __init__(self, source=None):
        self.source = source

    def fresh(self):
        return self._draw()

    def _draw(self):
        return uuid4()

    @classmethod
    def today(cls):
        return date.today()


IDS = Ids(source=time.time)


@dataclasses.dataclass
class Stamped:
    def __post_init__(self):
        self.at = time.time()


class Line(BaseModel):
    id: UUID = Field(default_factory=uuid4)


class Invoice(BaseModel):
    due: date = Field(default_factory=date.today)
    lines: list[Line] = Field(default_factory=list)

    def is_overdue(self):
        return self.due < date.today()


class Note(BaseModel):
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))


@dataclasses.dataclass
class Entry:
    at: datetime = dataclasses.field(default_factory=datetime.now)


@pydantic.dataclasses.dataclass
class Memo:
    on: date = dataclasses.field(default_factory=date.today)


class Parcel(msgspec.Struct):
    to: str
    sent: date = msgspec.field(default_factory=date.today)


class Label(msgspec.Struct, kw_only=True):
    id: UUID = msgspec.field(default_factory=uuid4)
    text: str
    copies: int = 1


class Dice:
    def __init__(self):
        self.generator = random.Random()

    def seeded(self, number):
        self.generator.seed(number)
        return self.generator


def seeded_later(seed):
    generator = random.Random()
    if seed:
        generator.seed(seed)
    return generator.choice("ab")


class Lines(pydantic.RootModel[list[Line]]):
    pass


class Rule:
    def applies(self):
        return date.today().day > 1

    async def enforce(self): ...


class Rules:
    def __init__(self, *rules):
        self.rules = list(rules)

    def apply(self):
        return [rule.applies() for rule in self.rules]


BY_REGION, RULES = {"eu": Rule()}, Rules(Rule())


@functools.singledispatch
def dated(value): ...


dated.register(int, lambda _: time.time())


def reference(at=None):
    if at:
        return time.strftime("%Y", at)
    return time.strftime("%Y")


def generator_for(seed=None):
    return random.Random(seed) if seed else random.Random()


def number(lines):
    for line in lines:
        line["id"] = uuid4()
    return [uuid4() for _ in lines]


def ids(first):
    yield first
    yield uuid4()


def after_a_payment(app, expression):
    """A workflow with the expression in its own code, compiled with no source to be read."""
    paid, names = [], {}

    @app.effect(name=f"pay {expression}")
    async def pay():
        paid.append(1)

    source = f"async def settle(ctx, invoice: Invoice):\n await pay()\n {expression}\n"
    exec(compile(source, "billing.py", "exec"), globals() | {"pay": pay}, names)
    return app.workflow(name=expression)(names["settle"]), paid


async def run_all(app, expressions):
    workflows = {expression: after_a_payment(app, expression) for expression in expressions}
    async with app.worker():
        runs = {each: await app.start(workflows[each][0], {"lines": [{}]}) for each in expressions}
        return {each: (await outcome(run), len(workflows[each][1])) for each, run in runs.items()}


def is_refusal(end):
    return isinstance(end, NeedsRepair) and "another answer in every replay" in str(end)


async def test_reads_that_are_sure_are_refused_before_the_first_call(app):
    ends = await run_all(
        app,
        [
            "datetime.now()",
            "datetime.utcnow()",
            "date.today()",
            "time.time()",
            "seconds()",
            "time.monotonic()",
            "time.strftime('%Y')",
            "uuid4().hex",
            "str(uuid.uuid1())",
            "random.random()",
            "random.choice([1, 2])",
            "random.Random().random()",
            "SHARED.randint(1, 6)",
            "secrets.token_urlsafe()",
            "secrets.choice('ab')",
            "os.urandom(4)",
            "[uuid4() for _ in range(2)]",
            "invoice.lines and time.time()",
            "now = datetime.now; now(tz=UTC)",
            "datetime.now(*[UTC])",
            "import time as t; t.time_ns()",
            "(lambda: time.time())()",
            "checked_stamp(1)",
            "decorated()",
            "importing()",
            "IDS.fresh()",
            "IDS.source()",
            "Ids.today()",
            "Stamped()",
            "Parcel('Oslo')",
            "Label(text='fragile')",
        ],
    )
    assert {each: end for each, end in ends.items() if not is_refusal(end[0]) or end[1]} == {}
    assert "billing.py:3: workflow code calls datetime.now()" in str(ends["datetime.now()"][0])
    assert "use ctx.uuid()" in str(ends["uuid4().hex"][0])
    place = f"{__file__}:{stamp.__code__.co_firstlineno + 1}:"
    assert place in str(ends["checked_stamp(1)"][0])


async def test_other_reads_and_factories_are_refused_when_they_happen(app):
    ends = await run_all(
        app,
        [
            "or_now()",
            "unless_given(None)",
            "invoice.is_overdue()",
            "Ids().fresh()",
            "list(map(lambda f: f(), [uuid4]))",
            "Line()",
            "Invoice()",
            "Invoice(due=ctx.now().date(), lines=[{}])",
            "Invoice.model_validate({})",
            "Note()",
            "Entry()",
            "Memo()",
            "BY_REGION['eu'].applies()",
            "RULES.apply()",
            "LARGE_TABLE[-1][0][0]()",
            "dated(1)",
            "reference()",
            "generator_for().random()",
            "random.Random(None).shuffle([1, 2])",
            "seeded_later(None)",
            "Dice().generator.randint(1, 6)",
            "Label(text='fragile', copies=2)",
            "random.SystemRandom().random()",
            "Line.model_construct()",
            "pydantic.TypeAdapter(Line).validate_json('{}')",
        ],
    )
    assert {each: end for each, end in ends.items() if not is_refusal(end[0])} == {}
    assert all("billing.py:3" in str(ends[each][0]) for each in ("Line()", "Entry()", "Memo()"))
    assert "the factory of Invoice.due" in str(ends["Invoice()"][0])


async def test_sound_code_is_not_refused(app):
    ends = await run_all(
        app,
        [
            "or_now(ctx.now())",
            "unless_given(ctx.uuid())",
            "random.Random(ctx.random()).choice([1, 2])",
            "uuid.uuid5(uuid.NAMESPACE_URL, 'a')",
            "time.gmtime(0), time.strftime('%Y', time.gmtime(0)), time.perf_counter()",
            "datetime.fromtimestamp(0, UTC), date(2030, 1, 1).isoformat()",
            "secrets.compare_digest('a', 'b')",
            "Line(id=ctx.uuid()), Note(at=ctx.now()), Entry(ctx.now()), Memo(on=ctx.now().date())",
            "Invoice(due=invoice.due, lines=invoice.lines), invoice.model_copy()",
            "Invoice.model_validate(invoice)",
            "isinstance(invoice, Invoice), Ids(), stamp",
            "logging.getLogger('billing').warning('a record reads the clock')",
            "with ctx.unchecked(): stamp(), time.time()",
            "ctx.now() if ctx.patched('own clock') else datetime.now()",
            "await asyncio.sleep(0)",
            "reference(time.gmtime(0)), generator_for(7), number([]), next(ids(1))",
            "seeded_later(7), Parcel('Oslo', invoice.due), Label(id=ctx.uuid(), text='fragile')",
            "r = random.Random(); r.setstate(random.Random(7).getstate()); r.random()",
            "Dice().seeded(7).randint(1, 6)",
            "Lines(invoice.lines)",
            "Invoice(due=invoice.due, lines=(each for each in invoice.lines))",
            "Invoice(due=invoice.due, lines=dict(enumerate(invoice.lines)).values())",
            "def now(): time.time()\n with ctx.unchecked(): now()",
        ],
    )
    assert {each: end for each, end in ends.items() if end != (None, 1)} == {}


@pytest.mark.slow
async def test_the_clocks_and_chance_that_libraries_offer_are_refused_too(app, monkeypatch):
    monkeypatch.setitem(globals(), "numpy", pytest.importorskip("numpy"))
    monkeypatch.setitem(globals(), "timezone", pytest.importorskip("django.utils.timezone"))
    pytest.importorskip("numpy.random")
    wrong = ["timezone.now()", "numpy.random.rand()", "numpy.random.default_rng()"]
    ends = await run_all(app, [*wrong, "numpy.random.default_rng(7).random()"])
    assert [each for each, (end, paid) in ends.items() if is_refusal(end) and not paid] == wrong


@pytest.mark.slow
async def test_logging_libraries_may_read_the_clock_and_ask_for_a_thread(app, monkeypatch):
    structlog, loguru = pytest.importorskip("structlog"), pytest.importorskip("loguru")
    seen = []
    stamping = loguru.logger.patch(lambda record: seen.append(time.time()))
    monkeypatch.setitem(globals(), "LOGGERS", (structlog.wrap_logger(None), stamping))
    sound = ["await LOGGERS[0].ainfo('paid')", "LOGGERS[1].info('paid'), or_now(ctx.now())"]
    assert list((await run_all(app, sound)).values()) == [(None, 1)] * 2
    assert seen


async def test_a_step_may_read_them_and_pass_on_what_factories_drew(app, either_way):
    @app.step
    def draft() -> Invoice:
        return Invoice(lines=[Line()])

    @app.workflow
    async def bill(ctx):
        invoice = await draft()
        await ctx.sleep(0)
        return len(invoice.lines)

    assert await finish(app, bill) == 1


async def test_a_check_reports_the_workflow_before_it_has_runs(app):
    @app.workflow
    async def late(ctx):
        return stamp()

    report = await app.check()
    assert not report
    assert "calls datetime.now()" in report.refused["late"]


async def test_a_run_of_format_1_goes_on_reading_the_clock(app):
    @app.workflow
    async def old(ctx):
        await ctx.wait_for("go")
        return stamp().year > 2000

    with as_format_1():
        async with app.worker():
            await reaches(app, run := await app.start(old), "waiting")
    async with app.worker():
        await app.events.send("go")
        assert await run.result(PATIENCE) is True
        await reaches(app, await app.start(old), "needs_repair", "datetime.now()")


async def test_a_call_that_is_never_awaited_is_refused(app):
    paid = []

    @app.effect
    async def pay(invoice):
        paid.append(invoice)

    async def bare(ctx):
        await pay("first")
        pay("bare")

    async def unasked(ctx):
        ctx.ask("Pay?")
        await pay("unasked")

    async def listed(ctx):
        return len([pay(each) for each in "ab"])

    async def tested(ctx):
        return "paid" if pay("tested") else "declined"

    async def fired(ctx):
        asyncio.create_task(pay("fired"))  # noqa: RUF006

    async def restarted(ctx):
        _ = pay("restarted")
        await ctx.restart()

    async def method(ctx):
        Rule().enforce()

    async def sent(ctx):
        ctx.events.send("paid")

    async def limited(ctx):
        async def in_turn(payment):
            await asyncio.Event().wait()
            await payment

        task = asyncio.create_task(in_turn(pay("limited")))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    async def closed(ctx):
        pay("closed").close()

    async def cancelled(ctx):
        asyncio.create_task(pay("cancelled")).cancel()

    async def lined_up(ctx):
        payments = [pay(each) for each in ("one", "two")]
        for payment in payments:
            await payment

    wrong = [bare, unasked, listed, tested, fired, restarted, method, sent]
    async with app.worker():
        for workflow in map(app.workflow, wrong):
            run = await reaches(app, await app.start(workflow), "needs_repair", "never awaits it")
            assert f"{__file__}:" in run.reason
        for workflow in map(app.workflow, [closed, cancelled, limited, lined_up]):
            await (await app.start(workflow)).result(PATIENCE)
    assert paid == ["one", "two"]
    assert inspect.iscoroutinefunction(pay)
