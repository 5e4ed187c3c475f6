"""A store with one of everything, and a request that works for every route of the API."""

from hashlib import sha256
from typing import Any, NamedTuple

from casework import Approval, Limits, current_call

from support import reaches
from support.api import event
from support.doors import REFUND, document

#: In all of the tenant's content.
MARK = "zqprivate"
WEBHOOK_SECRET = "whsec_" + "QUJD" * 8
WAIT = {"name": "wait", "nodes": {"ask": {"approval": {}}}, "title": MARK}
LOOP = {
    "name": "loop",
    "nodes": {"look": {"task": "look"}, "again": {"repeat": {"while": "true", "max": 1}}},
    "edges": [{"from": "look", "to": "again"}, {"from": "again", "to": "look", "back": True}],
}


class Asked(NamedTuple):
    """`route` is as the description has it, and `names` fill its path in order."""

    scope: str
    route: str
    names: tuple[Any, ...] = ()
    body: Any = None
    query: dict[str, Any] | None = None

    @property
    def method(self):
        return self.route.split()[0]

    @property
    def path(self):
        names = iter(self.names)
        parts = self.route.split()[1].split("/")
        return "/".join(str(next(names)) if "{" in part else part for part in parts)

    def send(self, api, headers):
        body = {"content": self.body} if isinstance(self.body, bytes) else {"json": self.body}
        return api.request(self.method, self.path, params=self.query, headers=headers, **body)


def define(app):
    @app.step
    async def look(value):
        current_call().emit(MARK)
        return value

    @app.effect(approval=Approval(roles=["finance"]))
    async def pay(amount): ...

    @app.effect
    async def lose(value):
        current_call().link("job-1")
        raise ConnectionResetError

    @app.workflow(trust_task=REFUND)
    async def act(ctx, wish):
        await look(wish)
        if wish.get("to") == "wait":
            await ctx.wait_for("never")
        if wish.get("to") == "doubt":
            await lose(MARK)
        if wish.get("to") == "fail":
            raise ValueError(MARK)
        return MARK

    @app.workflow
    async def yearly(ctx): ...

    app.schedule(yearly, "@yearly", tz="UTC")
    app.inbox.webhook("bank", WEBHOOK_SECRET)


async def requests(app, clock):
    """Fills the store. Each request succeeds once those before it have."""
    graphs, runs = app.graphs, {}
    await graphs.deploy(WAIT)
    await graphs.deploy(LOOP)
    async with app.worker():
        for wish, status in [
            *(("end", "completed"), ("wait", "waiting")),
            *(("doubt", "needs_repair"), ("fail", "failed")),
        ]:
            options = {"key": wish, "exclusive": wish, "label": MARK, "by": "bob"}
            options |= {"limits": Limits(attempts=5), "tags": {"for": MARK}}
            runs[wish] = await reaches(app, await app.start("act", {"to": wish}, **options), status)
        gated = await reaches(app, await app.start("wait", MARK), "waiting")
        looped = await reaches(app, await app.start("loop", MARK), "failed")
    case = (await app.cases.open("claim", {"claim": MARK})).case.id
    for name, due in (("met", 60), ("dropped", 60), ("late", 0)):
        await app.deadlines.add(case, name, due)
    await app.events.send("lost", payload=MARK, id="lost", keep_for=0)
    clock.advance(seconds=1)
    await app.deadlines.sweep()
    tasks = [(await app.tasks.open(MARK)).id for _ in range(2)]
    for memory in ("m", "n"):
        await app.memory.remember(MARK, subject="ada", purpose="help", id=memory, keep_for=600)
    receipt = await app.memory.forget("n")
    drafts = [(await graphs.draft(WAIT)).id for _ in range(2)]
    return [
        *_runs({wish: run.id for wish, run in runs.items()}),
        *_graphs(gated.id, looped.id, *drafts, await graphs.export("loop")),
        *_cases(case, runs["end"].id),
        *_tasks(*tasks),
        *_memory(),
        Asked("start", "POST /v1/events", body=event(data=MARK)),
        Asked("read", "GET /v1/events/dead"),
        Asked("operate", "POST /v1/events/resend", body={"source": "app", "id": "lost"}),
        Asked("start", "POST /v1/trust-tasks", (), document(clock, recipient=None), {"wait": 0}),
        Asked("operate", "POST /v1/inbox/release", body={"id": "m-1", "scope": "orders"}),
        Asked("read", "GET /v1/schedules"),
        *(
            Asked("operate", f"POST /v1/schedules/{{workflow}}/{action}", ("yearly",))
            for action in ("pause", "resume", "trigger")
        ),
        Asked("read", "GET /v1/feed"),
        Asked("operate", "PUT /v1/feed/checkpoints/{name}", ("x",), {"position": 1, "version": 0}),
        Asked("read", "GET /v1/feed/checkpoints/{name}", ("x",)),
        Asked("read", "GET /metrics"),
        *_erasure(runs["end"].id, case, receipt.id),
    ]


def _reads(base, names, *endings):
    return [Asked("read", f"GET /v1/{base}{ending}", names) for ending in endings]


def _runs(runs):
    def steer(action, wish="wait", scope="operate", **body):
        return Asked(scope, f"POST /v1/runs/{{id}}/{action}", (runs[wish],), body)

    def on_many(action, **body):
        """It matches nothing: these commit run by run, and test_many_runs.py has them do so."""
        body["filter"] = {"workflow": "none"}
        return Asked("operate", f"POST /v1/runs/matching/{action}", body=body)

    views = ("", "/input", "/history", "/interventions", "/decisions", "/limits", "/grants")
    return [
        Asked("start", "POST /v1/runs", body={"workflow": "act", "input": {}}),
        *_reads("runs", (), "", "/versions", "/locks"),
        Asked("read", "GET /v1/runs/matching/count", query={"status": "active"}),
        *map(on_many, ["pause", "resume", "cancel", "retry"]),
        on_many("repair", verdict="retry", reason="seen"),
        Asked("read", "GET /v1/runs/find", query={"key": "end"}),
        Asked("read", "GET /v1/runs/linked", query={"external_id": "job-1"}),
        *_reads("runs/{id}", (runs["end"],), *views, "/verify", "/stream", "/preview"),
        steer("grants", scope="decide", effect="pay", expires_at=60, arguments={"amount": 1}),
        Asked("decide", "POST /v1/runs/{id}/grants/{grant}/revoke", (runs["wait"], 1)),
        steer("raise-limit", name="attempts", old=5, new=6),
        Asked("start", "POST /v1/runs/{id}/updates", (runs["wait"],), {"name": "a"}, {"wait": 0}),
        steer("pause", reason=MARK),
        steer("move", version=2),
        steer("clear-copy"),
        steer("resume"),
        steer("cancel", force=True),
        steer("detach", "doubt"),
        steer("repair", "doubt", verdict="succeeded", reason=MARK),
        steer("retry", "fail"),
    ]


def _graphs(gated, looped, draft, spare, exported):
    def write(route, *names, **body):
        method, path = route.split()
        return Asked("author", f"{method} /v1/{path}", names, body)

    def delete(path, *names, generation=1):
        return Asked("author", f"DELETE /v1/{path}", names, query={"generation": generation})

    added = {"nodes": {"then": {"task": "look"}}, "edges": [{"from": "ask", "to": "then"}]}
    longer = WAIT | added | {"nodes": WAIT["nodes"] | added["nodes"]}
    member, views = WAIT | {"name": "member"}, ("/revisions", "/history", "/diagram", "/mermaid")
    return [
        *_reads("graph", (), "-schema", "s", "-drafts"),
        write("POST graphs/validate", documents=[WAIT]),
        write("POST graphs/preview", document=WAIT),
        write("POST graphs/import", exported=exported),
        write("POST graph-drafts", document=WAIT),
        *_reads("graph-drafts/{id}", (draft,), ""),
        write("PUT graph-drafts/{id}", draft, document=longer, generation=1),
        write("POST graph-drafts/{id}/fork", draft),
        write("POST graph-drafts/{id}/publish", draft, generation=2),
        delete("graph-drafts/{id}", spare),
        *_reads("graphs/{name}", ("wait",), "", *views, "/export", "/presets"),
        *_reads("graphs/{name}/revisions/{number}", ("wait", 2), ""),
        Asked("read", "GET /v1/graphs/{name}/diff", ("wait",), query={"old": 1, "new": 2}),
        write("POST graphs/{name}/activate", "wait", revision=2, replacing=1),
        write("POST graphs/{name}/archive", "wait"),
        write("POST graphs/{name}/restore", "wait"),
        write("POST graphs/{name}/fork", "wait"),
        write("PUT graphs/{name}/presets/{preset}", "wait", "small", limits={"spend": "1.50"}),
        *_reads("graphs/{name}/presets/{preset}", ("wait", "small"), ""),
        delete("graphs/{name}/presets/{preset}", "wait", "small"),
        write("POST graphs", document=WAIT | {"name": "other"}),
        write("PUT graph-packages/{name}", "all", documents=[member]),
        *_reads("graph-packages/{name}", ("all",), ""),
        write("POST graph-packages/{name}/publish", "all", generation=1),
        write("PUT graph-packages/{name}", "spare", documents=[WAIT | {"name": "spare"}]),
        delete("graph-packages/{name}", "spare"),
        *_reads("runs/{id}/graph", (gated,), ""),
        write("POST runs/{id}/graph/edits", gated, changes=added, revision=1),
        Asked("start", "POST /v1/runs/{id}/continue", (looped,), {"passes": 1}),
    ]


def _cases(case, run):
    def write(route, *names, **body):
        method, path = route.split()
        return Asked("operate", f"{method} /v1/cases/{{id}}/{path}", (case, *names), body or None)

    attached = (case, sha256(MARK.encode()).hexdigest())
    return [
        Asked("start", "POST /v1/cases", body={"kind": "claim", "keys": [["claim", "2"]]}),
        *_reads("cases", (), "", "/census"),
        *_reads("deadlines", (), "/due", "/breached"),
        Asked("read", "GET /v1/cases/find", query={"key": f"claim={MARK}"}),
        *_reads("cases/{id}", (case,), "", "/history", "/deadlines", "/attachments"),
        write("PUT state", state=MARK, version=0),
        write("POST status", status="escalated"),
        write("PUT runs/{run_id}", run),
        write("DELETE runs/{run_id}", run),
        Asked("start", "POST /v1/cases/{id}/attachments", (case,), MARK.encode()),
        *_reads("cases/{id}/attachments/{digest}", attached, ""),
        Asked("erase", "DELETE /v1/cases/{id}/attachments/{digest}", attached),
        *_reads("cases/{id}/deadlines/{name}", (case, "met"), ""),
        write("POST deadlines/{name}/meet", "met"),
        write("POST deadlines/{name}/cancel", "dropped"),
        write("POST deadlines/{name}/acknowledge", "late", note=MARK),
        write("POST close"),
        write("POST status", status="open"),
        write("POST deadlines", name="new", due="2031-01-01T00:00:00Z", warn_at=60),
    ]


def _tasks(task, spare):
    def act(action, **body):
        return Asked("decide", f"POST /v1/tasks/{{id}}/{action}", (task,), body or None)

    return [
        Asked("start", "POST /v1/tasks", body={"summary": "Pay?", "cost": 1.5, "due": 60}),
        *_reads("tasks", (), "", "/backlog"),
        *_reads("tasks/{id}", (task,), "", "/history"),
        act("claim"),
        act("take-over", holder="alice"),
        act("release"),
        act("decision", approved=True, reason=MARK),
        Asked("operate", "POST /v1/tasks/{id}/cancel", (spare,)),
    ]


def _memory():
    new = {"content": "likes tea", "subject": "bo", "purpose": "help"}
    return [
        Asked("start", "POST /v1/memories", body=new),
        Asked("start", "POST /v1/memories/touch", body={"ids": ["m"]}),
        *_reads("memories/{id}", ("m",), "", "/derivatives", "/lineage", "/readers", "/preview"),
        *_reads("subjects/{subject}", ("ada",), "/memories", "/memory-ids", "/preview"),
    ]


def _erasure(run, case, receipt):
    def erase(path, *names, **body):
        return Asked("erase", f"POST /v1/{path}", names, {"reason": "asked", **body})

    things = {"runs": run, "cases": case, "memories": "m"}
    return [
        *(erase(f"{part}/{{id}}/hold", thing) for part, thing in things.items()),
        *_reads("", (), "holds", "erasures"),
        *_reads("erasures/{id}", (receipt,), ""),
        *(erase(f"{part}/{{id}}/release-hold", thing) for part, thing in things.items()),
        erase("runs/{id}/erase", run),
        erase("cases/{id}/erase", case),
        erase("events/erase", source="app", id="lost"),
        erase("memories/{id}/forget", "m"),
        erase("subjects/{subject}/forget", "ada"),
        erase("subjects/{subject}/erase", "bo", cancel_live=True),
    ]
