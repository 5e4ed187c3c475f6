"""The app behind tests/replay/stored/cents.0.1.0.sqlite.xz.

Release 0.1.0 ran a model's own validators again on finished objects in a list, so these runs saw
their amounts made cents twice. Run as a program with that release on the path, this writes the
store to the file it is given. No edit here may change the calls that the runs made.
"""

from collections import defaultdict

from pydantic import BaseModel, TypeAdapter, model_validator

from casework import Actor, App, current_call

from support.stored_graphs import STOPPED_AT, rest, write_store


class Line(BaseModel):
    amount: int

    @model_validator(mode="after")
    def to_cents(self):
        self.amount *= 100
        return self


class Till:
    """With `as_before`, its code has taken the changelog's step."""

    def __init__(self, db, clock, *, as_before=False):
        self.app = app = App(db, clock=clock)
        #: What the effect was really given, by run.
        self.paid = defaultdict(list)

        def seen(ctx, lines):
            if as_before and not ctx.patched("validated once"):
                return TypeAdapter(list[Line]).validate_python(lines)
            return lines

        @app.effect
        async def pay(lines: list[Line]) -> int:
            self.paid[current_call().run_id].append(lines[0].amount)
            return lines[0].amount

        @app.workflow
        async def settle(ctx, lines: list[Line]):
            return await pay(lines)

        async def then_wait(ctx, result):
            await ctx.wait_for("go")
            return result

        @app.workflow
        async def from_event(ctx):
            event = await ctx.wait_for("lines", payload=list[Line])
            return await then_wait(ctx, await pay(seen(ctx, event.payload)))

        @app.workflow
        async def from_amendment(ctx):
            decision = await ctx.ask("Pay?", proposal=[Line(amount=1)])
            return await then_wait(ctx, await pay(seen(ctx, decision.proposal)))

        @app.workflow
        async def to_child(ctx):
            return await then_wait(ctx, await ctx.child(settle, seen(ctx, [Line(amount=5)])))

        @app.workflow
        async def not_passed_on(ctx):
            event = await ctx.wait_for("lines", payload=list[Line])
            return await pay(seen(ctx, await then_wait(ctx, event.payload)))


async def _record(db):
    async with Till(db, lambda: STOPPED_AT).app as app, app.worker():
        for name in ("from_event", "from_amendment", "to_child", "not_passed_on"):
            await app.start(name, key=name, by="ann")
        await app.start("settle", [Line(amount=5)], key="settle")
        await rest(app)
        await app.events.send("lines", None, [Line(amount=5)], broadcast=True)
        [task] = await app.tasks.list()
        await app.tasks.decide(task.id, Actor("bob"), approved=True, amendment=[{"amount": 5}])
        await rest(app)


if __name__ == "__main__":
    write_store(_record)
