import errno
import gc
import json
import subprocess
import sys
import traceback
import types
import urllib.error
from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest

from casework import App, CallFailed, NeedsRepair, RunFailed, TimedOut

from support import reaches
from support.replay import finish, outcome
from support.replay_values import MONEY, Cat, Money


class NeedsArguments(Exception):
    def __init__(self, code, account):
        super().__init__(f"{account} refused with {code}")
        self.code, self.account = code, account


class KeywordOnly(LookupError):
    def __init__(self, *, owed: Money):
        self.owed = owed


class Slotted(Exception):
    __slots__ = ("code", "never_set")

    def __init__(self, code):
        self.code = code


@dataclass(frozen=True)
class Frozen(Exception):
    amount: Decimal


class PickyNew(Exception):
    def __new__(cls, required):
        return super().__new__(cls)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")

    __repr__ = __str__


class Response:
    status = 402


class HoldsAResponse(Exception):
    def __init__(self, response):
        super().__init__("refused", response)
        self.response, self.status = response, response.status


class PrintsItsResponse(HoldsAResponse):
    def __str__(self):
        return f"status {self.response.status}"


class Bank:
    class Closed(ConnectionError, ValueError):
        pass


def raised_by(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def noted():
    error = ValueError("a\0b\ud800")
    error.add_note("a note")
    return error


def members(error):
    return [(type(member), str(member)) for member in error.exceptions]


def problems(error):
    return [(each["type"], each["loc"], each["msg"], each["input"]) for each in error.errors()]


#: How to make each exception, and what must be the same after it has been rebuilt.
AWKWARD = {
    "required arguments": (lambda: NeedsArguments(51, "A"), lambda e: (str(e), e.code, e.account)),
    "keyword only": (lambda: KeywordOnly(owed=MONEY), lambda e: e.owed),
    "slots": (lambda: Slotted(7), lambda e: (e.code, hasattr(e, "never_set"))),
    "frozen dataclass": (lambda: Frozen(Decimal("1.10")), repr),
    "own __new__": (lambda: PickyNew(1), lambda e: e.args),
    "held exception": (
        lambda: urllib.error.URLError(ConnectionRefusedError(errno.ECONNREFUSED, "refused")),
        lambda e: (str(e), type(e.reason), e.reason.errno),
    ),
    "unstorable attribute": (lambda: HoldsAResponse(Response()), lambda e: (e.status, e.args[0])),
    "nested class with two bases": (lambda: Bank.Closed(errno.EPIPE, "shut"), str),
    "OSError": (
        lambda: OSError(errno.ENOENT, "gone", "a.txt", None, "b.txt"),
        lambda e: (str(e), e.errno, e.strerror, e.filename, e.filename2),
    ),
    "bare OSError": (lambda: OSError("plain"), lambda e: (str(e), e.errno)),
    "TimeoutError": (lambda: TimeoutError("slow"), str),
    "casework's own": (lambda: TimedOut("slow", kind="x"), lambda e: (str(e), e.kind)),
    "UnicodeDecodeError": (
        lambda: raised_by(b"a\xff".decode),
        lambda e: (str(e), e.object, e.start, e.end),
    ),
    "UnicodeEncodeError": (lambda: raised_by("a\ud800".encode), lambda e: (str(e), e.object)),
    "KeyError": (lambda: KeyError((1, b"k")), lambda e: (str(e), e.args)),
    "AttributeError": (lambda: raised_by(getattr, Response(), "x"), lambda e: (str(e), e.name)),
    "ImportError": (lambda: ImportError("no", name="m"), lambda e: (str(e), e.name)),
    "SyntaxError": (lambda: raised_by(compile, "(", "f", "eval"), lambda e: (str(e), e.lineno)),
    "StopAsyncIteration": (lambda: StopAsyncIteration(1), lambda e: e.args),
    "JSONDecodeError": (lambda: raised_by(json.loads, "[1,"), lambda e: (str(e), e.pos)),
    "CalledProcessError": (lambda: subprocess.CalledProcessError(2, ["x"], b"out"), str),
    "HTTPError": (
        lambda: urllib.error.HTTPError("u", 402, "Pay", None, None),
        lambda e: (str(e), e.code, e.reason),
    ),
    "decimal signal": (lambda: raised_by(Decimal, "x"), type),
    "notes and odd text": (noted, lambda e: (e.args, e.__notes__)),
    "group": (
        lambda: ExceptionGroup("both", [NeedsArguments(1, "A"), ExceptionGroup("in", [OSError()])]),
        lambda e: (e.message, members(e), members(e.exceptions[1])),
    ),
    "ValidationError": (lambda: raised_by(Cat.model_validate, {"name": 1}), problems),
    "ValidationError with braces": (
        lambda: raised_by(pydantic.TypeAdapter(dict[int, Cat]).validate_python, {"{x}": {}}),
        problems,
    ),
}


@pytest.mark.parametrize("kind", ["step", "effect"])
async def test_an_exception_is_caught_alike_on_every_replay(app, witness, rebuilt, kind):
    def throw(name):
        raise AWKWARD[name][0]()

    throw = app.step(throw) if kind == "step" else app.effect(fails_on=Exception)(throw)

    @app.workflow
    async def catch(ctx, name):
        try:
            await throw(name)
        except Exception as error:
            witness.saw((type(error), AWKWARD[name][1](error)))
        await ctx.sleep(0)

    async with app.worker():
        runs = {name: await app.start(catch, name) for name in AWKWARD}
        seen = {name: await outcome(run) or witness.story(run) for name, run in runs.items()}
    assert seen == {
        name: [(type(make()), facts(make()))] for name, (make, facts) in AWKWARD.items()
    }
    assert all(len(witness.lives(run)) > 1 for run in runs.values())


@pytest.mark.parametrize(
    ("error", "text"),
    [(PrintsItsResponse(Response()), "status 402"), (Unprintable(1), "<Unprintable>")],
    ids=["needs what was not stored", "never could"],
)
async def test_a_rebuilt_exception_can_always_be_printed(app, rebuilt, error, text):
    @app.step
    async def throw():
        raise error

    @app.workflow
    async def catch(ctx):
        try:
            await throw()
        except type(error) as caught:
            await ctx.sleep(0)
            return type(caught).__name__, str(caught), caught.args[0]

    assert await finish(app, catch) == (type(error).__name__, text, error.args[0])


async def test_an_uncaught_exception_fails_the_run_under_its_own_name(app):
    @app.step
    async def throw(name):
        raise AWKWARD[name][0]()

    @app.workflow
    async def fail(ctx, name):
        await throw(name)

    async with app.worker():
        runs = {name: await app.start(fail, name) for name in AWKWARD}
        ends = {name: await outcome(run) for name, run in runs.items()}
    assert {name: getattr(end, "error", end) for name, end in ends.items()} == {
        name: type(make()).__name__ for name, (make, _) in AWKWARD.items()
    }


async def test_an_exception_is_rebuilt_the_first_time_too_and_never_constructed(app, either_way):
    constructed = []

    class Local(Exception):
        def __init__(self):
            constructed.append(self)
            self.kept, self.lost = 1, object()

    @app.step
    async def throw():
        raise Local

    @app.workflow
    async def catch(ctx):
        try:
            await throw()
        except Local as error:
            await ctx.sleep(0)
            text = "".join(traceback.format_exception(error))
            return error.kept, hasattr(error, "lost"), "in throw\n    raise Local" in text

    assert await finish(app, catch) == (1, False, True)
    assert len(constructed) == 1


async def test_classes_of_one_name_from_one_factory_are_told_apart(app, either_way):
    def error_class(base):
        class Refused(base):
            pass

        return Refused

    classes = [error_class(KeyError), error_class(OSError)]

    @app.step
    async def throw(index):
        raise classes[index]

    @app.workflow
    async def catch(ctx):
        caught = []
        for index in range(2):
            try:
                await throw(index)
            except Exception as error:
                caught.append(classes.index(type(error)))
        await ctx.sleep(0)
        return caught

    assert await finish(app, catch) == [0, 1]


@pytest.mark.parametrize("error", [SystemExit, StopIteration, GeneratorExit, BaseException])
async def test_control_flow_raised_by_a_step_is_an_ordinary_failure(app, rebuilt, error):
    attempts = []

    @app.step
    def throw():
        attempts.append(error)
        raise error

    @app.workflow
    async def catch(ctx):
        try:
            await throw()
        except (CallFailed, RuntimeError):
            return "caught"

    assert await finish(app, catch) == "caught"
    assert len(attempts) == 1


class Vanishing(Exception):
    """Another class than the bank's, of the same name."""


@pytest.fixture
def bank(db, clock, tmp_path, monkeypatch):
    """`raised()` gives a run that has caught the bank's error, in a process that is then gone."""
    (tmp_path / "old_bank.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    module = types.ModuleType("old_bank")

    def define(*bases):
        module.Vanishing = type("Vanishing", bases, {"__module__": "old_bank"})

    def release():
        app = App(db, clock=clock)

        @app.step
        async def throw():
            raise module.Vanishing("no funds")

        @app.workflow
        async def catch(ctx):
            try:
                await throw()
            except Vanishing:
                seen = "the namesake"
            except Exception as error:
                seen = repr(error), isinstance(error, Bank.Closed)
            await ctx.wait_for("go")
            return seen

        return app

    async def begin():
        async with release() as app, app.worker():
            return await reaches(app, await app.start("catch"), "waiting")

    async def raised(*bases):
        define(*bases)
        monkeypatch.setitem(sys.modules, "old_bank", module)
        run = await begin()
        del module.Vanishing
        gc.collect()
        return run

    return types.SimpleNamespace(define=define, release=release, raised=raised)


@pytest.mark.parametrize("base", [Exception, Bank.Closed])
async def test_an_exception_whose_module_is_not_loaded_is_caught_by_its_bases(bank, base):
    run = await bank.raised(base)
    del sys.modules["old_bank"]
    async with bank.release() as app, app.worker():
        await app.events.send("go")
        assert await app.runs.result(run.id) == ("Vanishing('no funds')", base is Bank.Closed)
    assert "old_bank" not in sys.modules


async def test_a_run_whose_exception_class_has_left_its_module_needs_repair(bank):
    run = await bank.raised(Exception)
    async with bank.release() as app, app.worker():
        await app.events.send("go")
        with pytest.raises(NeedsRepair, match="Vanishing"):
            await app.runs.result(run.id)
        assert (await app.runs.history(run.id))[0].error == "Vanishing: no funds"
    bank.define(Exception)
    async with bank.release() as app, app.worker():
        await app.runs.resume(run.id, by="ann")
        assert await app.runs.result(run.id) == ("Vanishing('no funds')", False)


async def test_a_childs_failure_is_caught_alike_on_every_replay(app, witness, rebuilt):
    @app.workflow
    async def child(ctx):
        raise NeedsArguments(51, "A")

    @app.workflow
    async def parent(ctx):
        try:
            await ctx.child(child)
        except RunFailed as failed:
            witness.saw((failed.run_id, failed.error, failed.message))
        await ctx.sleep(0)

    async with app.worker():
        run = await app.start(parent)
        await run.result()
    (failed,) = await app.runs.list(parent=run.id)
    assert witness.story(run) == [(failed.id, "NeedsArguments", "A refused with 51")]
