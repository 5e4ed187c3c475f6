"""A marker in the kinds of content that lie outside a plain call, with and without keys."""

import asyncio
from typing import TypedDict

import pytest

from casework import Actor, App, Approval, Observation, Rejected, current_call

from support import PATIENCE, is_postgres, reaches, sql, until
from support.memories import traces

pytestmark = pytest.mark.slow

#: With keys these stay readable until they are erased, since they are looked up.
LOOKED_UP = ("tag", "label", "link")
KINDS = (
    *("input", "emit", "progress", "grounds", "argument", "reply", "refusal", "once", "job"),
    *("film", "summary", "amendment", "reason", "graph", "posted", "refused"),
)


class Chat(TypedDict):
    said: str


def firm(db, keys, shop_file):
    from langgraph.graph import START, StateGraph
    from sqlalchemy import create_engine, orm

    from casework.integrations.langgraph import Durable
    from casework.integrations.sqlalchemy import Database

    app = App(db, keys=keys)
    sessions = orm.sessionmaker(create_engine(f"sqlite:///{shop_file}"))
    shop = Database(app, sessions)
    shop.create_tables()
    graph = StateGraph(Chat).add_node("say", lambda chat: {"said": chat["said"] + "graph"})
    chat = Durable(app, graph.add_edge(START, "say").compile(), name="chat")

    @app.effect(
        once=lambda mark: mark,
        locks=lambda mark: [f"{mark}lock"],
        approval=Approval(roles=["boss"]),
    )
    async def refund(mark):
        current_call().link(f"{mark}link")
        return f"{mark}once"

    @app.operation(every=0.01)
    class Render:
        async def submit(self, mark):
            return f"{mark}job"

        async def observe(self, job):
            return Observation.succeeded(job.replace("job", "film"))

        async def cancel(self, job):
            pass

    @app.workflow
    async def serve(ctx, given):
        mark = given.removesuffix("input")

        @ctx.on_update
        def change(to):
            if to is None:
                raise ValueError(f"{mark}refusal")
            return f"{mark}reply"

        ctx.emit(f"{mark}emit")
        ctx.progress(f"{mark}progress")
        await ctx.record("why", f"{mark}grounds")
        await ctx.wait_for("go", {"order": mark})
        await refund(mark)
        await Render(mark)
        await ctx.ask(f"{mark}summary", proposal="none")
        await chat.ainvoke({"said": mark})

    @app.workflow
    async def again(ctx, name):
        return await refund(f"zq{name}")

    return app, shop, sessions


async def fill(app, shop, sessions, name):
    mark, boss = f"zq{name}", Actor("bo", roles=["boss"])
    about = {"key": name, "subject": name, "label": f"{mark}label", "tags": {"of": f"{mark}tag"}}

    def post(work):
        with sessions.begin() as session:
            work(session)

    await asyncio.to_thread(
        post, lambda s: shop.start(s, "serve", f"{mark}input", by="al", **about)
    )
    run = await until(lambda: app.runs.find(key=name))
    await reaches(app, run, "waiting", "go")
    await app.runs.update(run.id, "change", f"{mark}argument", timeout=PATIENCE)
    with pytest.raises(Rejected, match=f"{mark}refusal"):
        await app.runs.update(run.id, "change", timeout=PATIENCE)
    await asyncio.to_thread(post, lambda s: shop.send(s, "x", None, f"{mark}refused", to=run.id))
    await asyncio.to_thread(post, lambda s: shop.send(s, "go", {"order": mark}, f"{mark}posted"))
    for options in ({}, {"amendment": f"{mark}amendment"}):
        (task,) = await until(app.tasks.list)
        await app.tasks.decide(task.id, boss, approved=True, reason=f"{mark}reason", **options)
    await app.runs.result(run.id, timeout=PATIENCE)
    assert await (await app.start("again", name, by="al")).result(PATIENCE) == f"{mark}once"
    return run.id


@pytest.mark.parametrize("encrypted", [False, True])
async def test_no_kind_of_content_outlives_an_erasure(db, tmp_path, encrypted):
    keys = tmp_path / "keys.db" if encrypted else None
    app, *shop = firm(db, keys, tmp_path / "shop.db")

    def marks(name, kinds):
        return {f"zq{name}{kind}" for kind in kinds}

    stored = LOOKED_UP if encrypted else (*LOOKED_UP, *KINDS)
    everything = marks("ada", (*LOOKED_UP, *KINDS)) | marks("bob", (*LOOKED_UP, *KINDS))
    async with app:
        async with app.worker():
            hers, his = [await fill(app, *shop, name) for name in ("ada", "bob")]
        await app.db.backup(tmp_path / "backup.db")
        assert traces(db, everything) == marks("ada", stored) | marks("bob", stored)
        await app.erase_subject("ada")
        if is_postgres(db):
            sql(db, "ANALYZE")
        assert traces(db, [*everything, "zqada"]) == marks("bob", stored)
        assert (await app.db.doctor()).healthy
    assert sql(str(tmp_path / "shop.db"), "SELECT * FROM casework_outbox") == []
    async with App(tmp_path / "backup.db", keys=keys) as restored:
        assert [(await restored.runs.get(id)).erased for id in (hers, his)] == [encrypted, False]
        assert set((await restored.db.doctor()).counts) <= {"copy"}
