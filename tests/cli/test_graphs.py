import json

import pytest

from casework import App

from support import reaches
from support.graphs import Bank, edge, graph, loop

pytestmark = pytest.mark.anyio

PAYING = "name: g  # pays\nnodes:\n  a: {task: pay}\n"


@pytest.fixture
def cli(casework, sqlite_db):
    """The commands add nothing that differs between databases."""
    return lambda *arguments, **options: casework(*arguments, "--db", sqlite_db, **options)


@pytest.fixture
def write(folder):
    def write(name, content):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return name

    return write


async def test_validation_prints_every_problem_with_file_line_and_path(casework, folder, write):
    write("bad.yaml", 'name: g\nnodes:\n  a: {task: nix, "\\e[2J": 1}\nedges: [{from: a, to: b}]\n')
    outcome = await casework("graphs", "validate", "bad.yaml", "--app", "shop:app")
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.splitlines() == [
        r"bad.yaml:3: nodes.a.\x1b[2J: unknown key [unknown_key]",
        "bad.yaml:3: nodes.a.task: this app has no step, effect or operation nix [unknown_handler]",
        "bad.yaml:4: edges[0].to: there is no node b [dangling_edge]",
    ]
    as_json = await casework("graphs", "validate", "bad.yaml", "--json")
    assert [each["line"] for each in json.loads(as_json.out)["problems"]] == [3, 4]
    assert (
        "were not checked" in (await casework("graphs", "validate", write("g.yaml", PAYING))).text
    )
    assert (await casework("graphs", "draw", "g.yaml")).text.startswith("flowchart TD\n")
    assert "nodes" in (await casework("graphs", "schema")).json["properties"]
    assert not list(folder.glob("*.db"))
    assert len((await casework("graphs", "publish", "bad.yaml")).err.splitlines()) == 2


@pytest.mark.slow
async def test_a_graph_goes_from_a_file_through_revisions_to_another_store(cli, casework, write):
    async def graphs(*arguments):
        return await cli("graphs", *arguments)

    assert (
        await graphs("publish", write("g.yaml", PAYING))
    ).text == "Published g, revision 1 (active).\n"
    assert (await graphs("show", "g")).text == PAYING
    assert "no file g.yml" in (await graphs("publish", "g.yml")).error

    id, _ = (await graphs("fork", "g")).text.split()
    write("g.yaml", PAYING.replace("pay}", "echo}"))
    assert (await graphs("change", id, "g.yaml", "--generation", 1)).text == f"{id} 2\n"
    spare, _ = (await graphs("fork", "--draft", id)).text.split()
    assert "echo" in (await graphs("show", "--draft", spare)).text
    assert (await graphs("discard", spare, "--generation", 1)).status == 0
    assert [row[:3] for row in (await graphs("drafts")).rows] == [[id, "g", "2"]]
    assert "at generation 2, not 1" in (await graphs("publish", id, "--generation", 1)).error
    assert "not active" in (await graphs("publish", id, "--generation", 2, "--no-activate")).text
    assert (await graphs("diff", "g", 1, 2)).rows == [
        ["changed", "nodes.a.task", '"pay"', '"echo"']
    ]
    assert (await graphs("activate", "g", 2, "--replacing", 1)).text == "g: revision 2 is active\n"
    assert (await graphs("archive", "g", "--by", "al")).text == "g: archived\n"
    assert (await graphs("list")).rows == [["g", "2", "2", "archived"]]
    assert (await graphs("history", "g")).rows[0][:3] == ["archived", "", "al"]
    assert (await graphs("restore", "g")).text == "g: revision 2 is active\n"

    write("g.json", (await graphs("export", "g")).text)
    imported = await casework("graphs", "import", "g.json", "--db", "other.db", "--json")
    assert imported.json == {"name": "g", "active": None, "latest": 2, "archived": False}
    assert "is not JSON" in (await graphs("import", "g.yaml")).error


@pytest.mark.slow
async def test_packages_and_presets_lead_to_runs_that_are_edited_and_continued(
    cli, sqlite_db, write
):
    counting = {"a": {"call": "inner"}, "r": loop("value < config.to", 1)}
    write("books/g.json", graph(counting, "a>r", edge("r>a", back=True)))
    write("books/inner.json", graph({"a": "pay"}, name="inner"))
    assert (await cli("graphs", "packages", "apply", "books")).text == "books 1\n"
    assert (await cli("graphs", "packages", "discard", "books", "--generation", 1)).status == 0
    assert (await cli("graphs", "publish", "books/inner.json")).status == 0
    assert (await cli("graphs", "archive", "inner")).status == 0
    assert "is archived" in (await cli("graphs", "publish", "books")).error
    assert (await cli("graphs", "restore", "inner")).status == 0
    assert (await cli("graphs", "publish", "books")).text == "Published g, inner (active).\n"
    shown = (await cli("graphs", "packages", "show", "books")).rows
    assert [row[:2] for row in shown[1:]] == [["published", "g"], ["published", "inner"]]

    put = ("graphs", "presets", "put", "g", "two", "--config", '{"to": 2, "fee": 0.10}')
    assert "tree_spend" in (await cli(*put, "--limits", "tries=9")).error
    assert (await cli(*put, "--limits", "spend=0.10", "--limits", "deadline=10m")).text == "1\n"
    assert (await cli("graphs", "presets", "list", "g")).rows[0][3] == '{"to": 2, "fee": 0.1}'
    first = (await cli("graphs", "start", "g", "--input", 0, "--preset", "two")).text.strip()
    assert (await cli("graphs", "presets", "delete", "g", "two", "--generation", 1)).status == 0

    write("more.yaml", "nodes: {z: {task: pay}}\nedges: [{from: r, to: z}]")
    assert (await cli("runs", "edit", first, "more.yaml", "--revision", 1)).text == "2\n"
    assert (
        "at revision 2, not 1"
        in (await cli("runs", "edit", first, "more.yaml", "--revision", 1)).error
    )
    async with App(sqlite_db) as app:
        Bank(app)
        async with app.worker():
            await reaches(app, await app.runs.get(first), "failed", "Exhausted")
            assert ":::failed" in (await cli("graphs", "draw", "--run", first)).text
            second = (await cli("runs", "continue", first, "--passes", 1)).text.strip()
            assert await app.runs.result(second) == 3


@pytest.mark.slow
async def test_a_graphs_input_schema_types_the_cells_of_a_batch(cli, sqlite_db, write):
    fields = {"id": True, "amount": {"type": "number"}, "n": {"type": ["integer", "null"]}}
    schema = {"type": "object", "properties": fields}
    document = graph({"a": {"branch": "value.amount > 1.0"}}, input=schema)
    assert (await cli("graphs", "publish", write("g.json", document))).status == 0
    rows = write("rows.csv", "id,amount,n\n007,2.5,3\n")
    assert (await cli("batch", "shop:app", "g", rows, "--key", "id")).status == 0
    async with App(sqlite_db) as app:
        [run] = await app.runs.list()
        assert await app.runs.result(run.id) == {"id": "007", "amount": 2.5, "n": 3}
