"""The keys that each command prints with `--json`, found by running them all on a small store."""

import asyncio
import io
import json
import shlex
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

from casework import App, Approval, Limits, current_call
from casework.cli import main
from casework.testing import harness

#: These go on until they are stopped, and log lines or print what another command does.
NO_ANSWER = {"demo", "feed follow", "mcp", "serve", "worker"}
#: What lies below these keys is users' data, a document, or a map by name.
_OPAQUE = {
    *("arguments", "config", "conflicts", "content", "contents", "counts", "digests", "evidence"),
    *("foreign", "input", "invalid", "payload", "proposal", "provenance", "result", "state"),
    *("reasons", "refused", "tags", "value"),
}
_APP = f"{__name__}:app"
_GRAPH = """
name: review
nodes:
  write: {task: look}
  again: {repeat: {while: "true", max: 1}}
  post:  {task: look}
edges:
  - {from: write, to: again}
  - {from: again, to: write, back: true}
  - {from: again, to: post}
"""
_GATE = "name: gate\nnodes: {ask: {approval: {}}}\n"
_FILES = {
    "gate.yaml": _GATE,
    "wider.yaml": "name: gate\nnodes: {ask: {approval: {roles: [finance]}}}\n",
    "broken.yaml": "name: broken\nnodes: {ask: {approval: {rolls: []}}}\n",
    "edit.yaml": "nodes: {more: {approval: {}}}\nedges: [{from: ask, to: more}]\n",
    "package/inner.yaml": _GATE.replace("gate", "inner"),
    "rows.csv": "number,amount\nA,1\n",
    "log.csv": "case:concept:name,concept:name,time:timestamp\n7,filed,2024-01-02T09:00:00Z\n",
}

#: A command and its arguments. `> NAME` keeps the answer's id as `{NAME}`, and all of it in a file.
TOUR = """
start | {app} echo --input 1 --key done --wait --timeout 0
start | {app} echo --input 1
batch | {app} echo rows.csv --key number
runs list |
runs show | {doubted}
runs show | {done}
runs find | --key done
runs linked | job-1
runs verify | {done}
runs decisions | {done}
runs stream | {done}
runs update | {waiting} ping --id 1
runs versions |
runs check | {app}
runs locks |
runs limits | {waiting}
runs raise-limit | {waiting} spend --old 1 --new 2
runs grant | {waiting} wire --actor ann
runs grants | {waiting}
runs revoke | {waiting} 1
runs pause | {waiting}
runs move | {waiting} 2
runs resume | {waiting}
runs clear-copy | {waiting} --reason checked
runs cancel | {waiting} --force
runs detach | {doubted}
runs repair | {doubted} retry --reason checked --call 1 --attempt 1
runs retry | {failed}
runs matching count | --workflow fail
runs matching pause | --workflow fail --yes
runs matching resume | --workflow fail --yes
runs matching retry | --workflow fail --yes
runs matching repair | retry --workflow fail --reason checked --yes
runs matching cancel | --workflow fail --yes
runs hold | {done} --reason dispute
runs release-hold | {done}
runs erase | {done} --yes
schedules trigger | {app} yearly
schedules pause | yearly
schedules resume | yearly
schedules list |
events dead |
events resend | lost
events send | paid order=1
inbox release | request
feed read |
feed save | reader 1 --version 0
feed checkpoint | reader
cases open | claim claim=1
cases find | claim=1 > case
cases list |
cases put-state | {case} --state 1 --version 0
cases set-status | {case} escalated
cases attach | {case} rows.csv
cases attachments | {case}
cases census |
cases import-log | log.csv
cases hold | {case} --reason dispute
cases release-hold | {case}
deadlines add | {case} met --due 1d
deadlines add | {case} void --due 1d
deadlines add | {case} late --due 2020-01-01T00:00:00Z
deadlines due |
deadlines sweep |
deadlines breached |
deadlines acknowledge | {case} late
deadlines meet | {case} met
deadlines cancel | {case} void
deadlines list | {case}
tasks open | Pay? --case {case} > task
tasks list |
tasks backlog |
tasks claim | {task} --actor ann
tasks take-over | {task} --actor bob --holder ann
tasks release | {task} --actor bob
tasks decide | {task} approve --actor bob
tasks show | {task}
tasks open | Ship? > task
tasks cancel | {task}
cases show | {case}
cases close | {case}
cases export | {case} > exported
cases restore | exported --tenant other
memory remember | tea --subject ada --purpose help --id m
memory remember | green --subject ada --purpose help --id n --derived-from m
memory recall | ada
memory show | m
memory lineage | m
memory hold | m --reason dispute
memory release-hold | m
memory forget | m --yes
erase | ada --yes
graphs schema |
graphs validate | broken.yaml
graphs draft | gate.yaml > draft
graphs change | {draft} gate.yaml --generation 1
graphs drafts |
graphs discard | {draft} --generation 2
graphs publish | gate.yaml
graphs start | gate > run
graphs publish | wider.yaml
graphs activate | gate 1 --replacing 2
graphs fork | gate
graphs list |
graphs show | gate
graphs history | gate
graphs diff | gate 1 2
graphs draw | gate
graphs export | gate > exported
graphs import | exported --tenant other
graphs presets put | gate usual
graphs presets list | gate
graphs presets delete | gate usual --generation 1
graphs archive | gate
graphs restore | gate
graphs packages apply | package
graphs packages show | package
graphs packages publish | package --generation 1
graphs packages apply | package --generation 2
graphs packages discard | package --generation 3
runs edit | {run} edit.yaml --revision 1
runs continue | {exhausted} --passes 1
tokens create | --actor ann > token
tokens list |
tokens revoke | {token}
conformance | --only timers
db doctor |
db migrate |
db prune | --older-than 1d
db backup | backup.db
db export | export.db
db import | export.db --db imported.db
db mark-copies |
db resume-copies |
db clear-copies | --reason checked
db move | moved.db
db encrypt | --db imported.db --keys keys.db
db reset | --db moved.db --confirm moved.db
"""

app = App("never-opened.db")


@app.step
async def look(value=None):
    current_call().emit("seen")
    return value


@app.effect(approval=Approval())
async def wire(): ...


@app.effect(locks=["bank"])
async def pay():
    current_call().link("job-1")
    raise ConnectionError


@app.workflow
async def echo(ctx, value):
    await ctx.record("choice", 1)
    return await look(value)


@app.workflow
async def settle(ctx):
    await pay()


@app.workflow
async def fail(ctx):
    raise ValueError


@app.workflow
async def listen(ctx):
    @ctx.on_update
    def ping():
        return "pong"

    await ctx.wait_for("never")


@app.workflow
async def yearly(ctx): ...


app.schedule(yearly, "@yearly", tz="UTC")


async def _furnish():
    """The runs that only a worker can bring about."""
    async with harness(app, db="casework.db") as test:
        await app.graphs.deploy(_GRAPH)
        await app.events.send("lost", id="lost", keep_for=0)
        await app.inbox.claim("request", {})  # left unfinished, for `inbox release`
        runs = {
            "done": await app.start(echo, 1, key="done"),
            "doubted": await app.start(settle, exclusive="payments"),
            "failed": await app.start(fail),
            "waiting": await app.start(listen, by="sam", limits=Limits(spend=1)),
            "exhausted": await app.start("review"),
        }
        await test.idle()
        await app.runs.update(runs["waiting"].id, "ping", id="1")
    return {name: run.id for name, run in runs.items()}


def stops():
    for line in TOUR.strip().splitlines():
        command, _, rest = line.partition("|")
        arguments, _, name = rest.partition(">")
        yield command.strip(), arguments, name.strip()


def lines():
    found = set()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, text in _FILES.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text, "utf-8")
        ids = asyncio.run(_furnish())
        for command, arguments, name in stops():
            answers = _run(command, shlex.split(arguments.format(app=_APP, **ids)))
            if command != "graphs schema":  # the format's own reference describes that
                found |= {f"casework {command} --json: {key}" for key in keys(answers)}
            if name:
                Path(name).write_text(json.dumps(answers[0]), "utf-8")
                ids[name] = answers[0].get("id")
    return found


def _run(command, arguments):
    words = [*command.split(), "--json", "--db", "casework.db", *arguments]
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        main(words)
    assert "error: " not in err.getvalue(), f"casework {shlex.join(words)}\n{err.getvalue()}"
    return [json.loads(line) for line in out.getvalue().splitlines()]


def keys(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]" if path else "")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (below := f"{path}.{key}" if path else key)
            if key not in _OPAQUE and (key != "memories" or isinstance(item, list)):
                yield from keys(item, below)
