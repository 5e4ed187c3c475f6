import os
import subprocess
import sys
from decimal import Decimal

import pytest

from casework import App, Limits

from support.graphs import Bank, edge, failure, graph

pytestmark = pytest.mark.anyio


def transform(text):
    return graph({"a": "echo", "b": "echo"}, edge("a>b", transform=text))


async def test_what_cel_cannot_answer_truly_fails_the_run(app, bank):
    await app.graphs.deploy(
        graph({"a": {"branch": "value.ok"}, "b": "pay"}, edge("a>b", when=False))
    )
    for value, words in [
        ({}, '`value.ok` failed: Key not found in map : "ok"'),
        ({"ok": 0}, "`value.ok` must be true or false, and is 0"),
        ({"ok": None}, "must be true or false, and is None"),
        ({"ok": "a\0b"}, "NUL"),
        ({"ok": [{"\ud800": 1}]}, "lone surrogate"),
        ({"ok": 2**63}, "64 bits"),
        ({"ok": Decimal("NaN")}, "not finite"),
    ]:
        assert words in await failure(await app.start("g", value))
    for text, words in {
        "1.0 / 0.0": "holds inf",
        "{1: 2}": "must be strings",
        "b'x'": "string()",
    }.items():
        assert words in await failure(await bank.start(transform(text)))
    assert not bank.paid


async def test_an_expression_reads_only_what_it_names(bank):
    value = {"a": {"b": 1, "size": 7, "c-d": 2}, "junk": "\0", "l": [{"b": 3}], "n": {1: "x"}}
    expected = {
        "value.a.b": 1,
        "value.a.size": 7,
        "value.a.size()": 3,
        "size(value.a)": 3,
        "value.a['c-d']": 2,
        "value.l[0].b": 3,
        "value.n['1']": "x",
        "has(value.a.x)": False,
        "value.x || true": True,
        r"""r'\d' + "\"" + string(.input.a.b)""": '\\d"1',
    }
    assert await bank.result(transform(f"[{', '.join(expected)}]"), value) == [*expected.values()]


async def test_a_loop_over_a_map_is_journaled_and_needs_no_attempt(rebuilt, app, bank):
    keys = dict.fromkeys("abcdefgh", 0)
    nodes = {"a": {"branch": "true"}, "b": {"approval": {}}}
    document = graph(nodes, edge("a>b", transform="value.map(k, k)"))
    run = await bank.start(document, keys, limits=Limits(ceiling="none"))
    await bank.decide(run)
    [call] = [call for call in await app.runs.history(run.id) if call.name == "graph.expression"]
    assert await run.result() == call.result["result"]
    assert sorted(await run.result()) == [*keys]


@pytest.mark.slow
async def test_time_and_result_size_are_bounded_and_the_worker_carries_on(sqlite_db):
    async with App(sqlite_db) as app, app.worker():
        bank = Bank(app)
        search = "value.l.all(x, !value.s.matches('(a|b)*c' + string(x)))"
        run = await bank.start(transform(search), {"l": [*range(9000)], "s": "ab" * 2_000_000})
        assert "it takes more than 2 seconds" in await failure(run)
        run = await bank.start(transform(f"[{'value, ' * 20}]"), "x" * 1_000_000)
        assert "its result is larger than 16 MiB" in await failure(run)
        assert await bank.result(transform("value.map(x, x * 2)"), [1, 2]) == [2, 4]


@pytest.mark.slow
def test_a_map_that_an_expression_builds_has_one_order_in_every_process():
    program = (
        "from casework.graphs.cel_process import evaluate;"
        "print(*evaluate(str(dict.fromkeys('hgfedcba', 0)), {}))"
    )
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
        assert printed == b"a b c d e f g h\n"
