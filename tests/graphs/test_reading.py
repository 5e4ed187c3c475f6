import json
import subprocess
import sys

import jsonschema
import pytest
import yaml

from casework import Invalid

from support import ROOT
from support.graphs import graph

pytestmark = pytest.mark.anyio

YAML = """\
# Pays, then says so.
name: g
input: {type: integer}
nodes:
  a: {task: pay}
  b: {task: echo}
edges:
  - {from: a, to: b}
"""
DATA = graph({"a": "pay", "b": "echo"}, "a>b", input={"type": "integer"})
BOMB = "name: g\nlayout:\n  l0: &l0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"  l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


async def digest(graphs, document):
    return (await graphs.preview(document)).digest


@pytest.mark.parametrize(
    "saved",
    [
        YAML.encode("utf-8-sig"),
        YAML.replace("\n", "\r\n").encode(),
        f"---\n{YAML}...\n".encode(),
        f"{YAML}---\n".encode(),
        json.dumps(DATA).encode(),
        json.dumps(DATA, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
async def test_files_as_people_save_them_load_the_same(graphs, tmp_path, saved):
    (path := tmp_path / "g.yaml").write_bytes(saved)
    clean = await digest(graphs, DATA)
    assert await digest(graphs, path) == await digest(graphs, saved.decode()) == clean


async def test_only_what_a_graph_does_counts_for_its_digest(graphs):
    nodes = {"a": "pay", "b": "echo", "c": {"join": None}}
    plain = graph(nodes, "a>c", "b>c", input={"type": "integer"})
    dressed = {
        "edges": [{"to": "c", "from": "b", "title": "t"}, {"from": "a", "to": "c", "back": False}],
        "nodes": {
            "c": {"join": "wait_all", "layout": {"x": 1}},
            "b": {"title": "Say so", "task": "echo"},
            "a": {"task": "pay", "description": "d"},
        },
        "input": {"type": "integer", "title": "Amount"},
        "title": "Paying",
        "name": "g",
    }
    assert await digest(graphs, dressed) == await digest(graphs, plain)
    others = [
        plain | {"name": "h"},
        plain | {"input": {"type": "number"}},
        plain | {"input": {"properties": {"title": {"type": "string"}}}},
        plain | {"input": {"properties": {}}},
        plain | {"config": {"defaults": {"title": 1}}},
        plain | {"config": {"defaults": {"title": 1.0}}},
    ]
    assert len({await digest(graphs, each) for each in [plain, *others]}) == 7


async def test_words_and_dates_in_yaml_stay_text(graphs):
    text = "a: on, no: off, c: 2026-01-01, d: 007, e: 1:30, f: 1e3, g: true, h: ~, i: '1', 5: -2"
    meant = {"a": "on", "no": "off", "c": "2026-01-01", "d": "007", "e": "1:30", "f": 1000.0}
    meant |= {"g": True, "h": None, "i": "1", "5": -2}
    written = f"{YAML}config: {{defaults: {{{text}}}}}"
    expected = await digest(graphs, DATA | {"config": {"defaults": meant}})
    assert await digest(graphs, written) == expected


async def test_anchors_and_merges_spell_the_same_graph(graphs):
    text = "name: g\nnodes:\n  a: &a {task: pay, retries: 2}\n  b: {<<: *a, task: echo}\n  c: *a"
    again = {"task": "pay", "retries": 2}
    spelled = graph({"a": again, "b": again | {"task": "echo"}, "c": again})
    assert await digest(graphs, text) == await digest(graphs, spelled)


@pytest.mark.parametrize(
    ("document", "code", "line", "words"),
    [
        (YAML.replace("  a:", "\ta:"), "syntax", 5, "indented with a tab"),
        (YAML.replace("  b:", "  a: {task: echo}\n  b:"), "repeated_key", 6, "also on line 5"),
        (
            '{\n\t"name": "g",\n\t"name": "h", "nodes": {"a": {"task": "pay"}}}',
            "repeated_key",
            3,
            "",
        ),
        ('{\n"name": "g",\n"nodes": {"a": {"task": "pay"}\n', "syntax", 4, "expected"),
        (BOMB, "too_large", 8, "aliases expand"),
        ("name:\xa0g\nnodes: {}", "syntax", 2, "no-break space"),
        ("name: g\nlayout: &a.b 1", "syntax", 2, "an anchor's name may hold only"),
        (f"{YAML}# äöüäöüäöü\ntitle: \ud800\n\n\n", "syntax", 10, "unacceptable character"),
        ("name: &a [*a]", "syntax", 1, "names no anchor"),
        ("name: !!python/object/apply:os.getcwd []", "syntax", 1, "tags"),
        (f"{YAML}---\n{YAML}", "syntax", 9, "one graph"),
        ("[" * 200, "too_large", 1, "nested"),
        (f"{YAML}layout: 1e999", "not_json", 9, "finite"),
        (f'{YAML}title: "a\\0"', "not_json", 9, "NUL"),
        (f"{YAML}title: \x1b", "syntax", 9, "unacceptable character"),
        ("", "bad_value", None, "a mapping with a name"),
        ("x" * (8 * 2**20 + 1), "too_large", None, "8 MiB"),
        (DATA | {"layout": {1: 2}}, "not_json", None, "keys must be text"),
    ],
    ids=lambda part: repr(part)[:20],
)
async def test_what_cannot_be_read_is_refused_with_its_cause(graphs, document, code, line, words):
    [problem] = await graphs.validate(document)
    assert (problem.code, problem.line) == (code, line)
    assert words in problem.message


async def test_a_file_that_is_missing_or_not_utf8_is_named(graphs, tmp_path):
    (tmp_path / "wide.yaml").write_text(YAML, "utf-16")
    wide, missing = await graphs.validate(tmp_path / "wide.yaml", tmp_path / "gone.yaml")
    assert str(wide) == f"{tmp_path}/wide.yaml:1: it is not UTF-8 text: save it as UTF-8"
    assert str(missing).startswith(f"{tmp_path}/gone.yaml: it cannot be read")
    with pytest.raises(Invalid, match="must be text, a mapping or a Path"):
        await graphs.validate(b"name: g")


async def test_a_mapping_that_contains_itself_is_refused(graphs):
    endless = dict(DATA)
    endless["layout"] = endless
    assert [problem.code for problem in await graphs.validate(endless)] == ["too_large"]


@pytest.mark.slow
async def test_the_shipped_schema_judges_documents_by_itself(graphs):
    schema = graphs.schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    examples = list((ROOT / "examples" / "graphs").rglob("*.yaml"))
    assert len(examples) == 4
    for path in examples:
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    jsonschema.validate(
        graph({"a": {"input": {"schema": {}}}, "b": {"task": "t", "input": {}}}), schema
    )
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(graph({"a": {"task": "t", "branch": "true"}}), schema)


CAPPED = """
import asyncio, json, resource, sys
from casework import App, Invalid, RunFailed

async def main():
    async with App("capped.db") as app, app.worker():
        app.step(name="echo")(lambda value: value)
        for document in json.load(sys.stdin):
            try:
                await app.graphs.deploy(document)
                await (await app.start("g", "x" * 1000)).result()
            except (Invalid, RunFailed) as refusal:
                print(refusal)
    # Not `getrusage`, whose peak is inherited from the process that started this one.
    print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024)

resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_hostile_documents_are_refused_under_a_cap_on_memory(tmp_path):
    def branch(condition):
        return graph({"a": {"branch": condition}})

    ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"
    cases = {
        "indented with a tab": YAML.replace("  a:", "\ta:"),
        "also on line": YAML + "name: g",
        "aliases expand": BOMB,
        "is not in this schema": graph({"a": "echo"}, input={"$ref": "https://example.invalid/s"}),
        "512 MiB of memory": branch("[value]" + ".map(x, x + x)" * 25 + ".size() > 0"),
        "Iteration budget exceeded": branch(f"{ten}.all(x, " * 9 + "true" + ")" * 9),
    }
    done = subprocess.run(
        [sys.executable, "-c", CAPPED],
        input=json.dumps(list(cases.values())),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    *refusals, peak_megabytes = done.stdout.splitlines()
    for words, refusal in zip(cases, refusals, strict=True):
        assert words in refusal
    assert int(peak_megabytes) < 300


async def test_a_files_name_is_not_taken_for_its_text(graphs):
    [problem] = await graphs.validate("graphs/refund.yaml")
    assert "give it as a Path" in problem.message
