"""Edges that meet at a node which is no join."""

import pytest

from support.graphs import edge, graph, loop

pytestmark = pytest.mark.anyio

TASKS = {"top": "echo", "a": "pay", "b": "pay", "end": "pay"}


def fork(one=None, other=None, *, back=(None, None), **more):
    """From `top` by `a` and by `b` to `end`, with conditions on the way out and transforms back."""

    def given(text, **options):
        return edge(text, **{key: value for key, value in options.items() if value is not None})

    return graph(
        TASKS | more.pop("nodes", {}),
        *(given("top>a", when=one), given("top>b", when=other)),
        *(given("a>end", transform=back[0]), given("b>end", transform=back[1])),
        **more,
    )


BRANCH = {"branch": "value > 1"}
CLASHING = {
    "side by side": fork(),
    "two entries": graph({"a": "pay", "b": "pay", "end": "pay"}, "a>end", "b>end"),
    "one of them conditional": fork("value > 1"),
    "the same choice": fork(True, True, nodes={"top": BRANCH}),
    "a choice and no condition": fork(True, nodes={"top": BRANCH}),
    "overlapping ranges": fork("value.n > 100", "value.n <= 100.5"),
    "a shared boundary": fork("value >= 5", "nodes.top <= 5"),
    "unrelated conditions": fork("value.vip", "value.kind == 'x'"),
    "other transforms": fork(back=("1", "2")),
    "one transform of two values": fork(back=("value + 1", "value + 1")),
    "a shortcut": graph({"a": "pay", "b": "pay", "end": "pay"}, "a>b", "a>end", "b>end"),
    "two edges from a join's member": graph(
        {"a": "pay", "end": {"join": None}}, "a>end", edge("a>end", when="true", transform="1")
    ),
}
SOUND = {
    "a join": fork(nodes={"end": {"join": None}}),
    "a branch": fork(True, False, nodes={"top": BRANCH}),
    "opposite conditions": fork("value.n > 100", "value.n <= 100"),
    "under two names": fork("value > 1", "!(nodes.top > 1)"),
    "kinds": fork("value.kind == 'a'", "value.kind in ['b', 'c']"),
    "presence": fork("has(value.a)", "!has(value.a)"),
    "bounds from the configuration": fork(
        "value < config.low", "value > config.high", config={"defaults": {"low": 1, "high": 9}}
    ),
    "one transform": fork(back=("nodes.top", "nodes.top")),
    "approvals side by side": fork(nodes={"a": {"approval": {}}, "b": {"approval": {}}}),
    "back to an earlier value": fork(nodes={"a": BRANCH}, back=(None, "nodes.top")),
    "handlers that return nothing": fork(nodes={"a": "note", "b": "note"}),
    "three ways, two of which meet first": graph(
        TASKS | {"c": "pay", "both": "pay"},
        *(edge(f"top>{id}", when=f"value == '{id}'") for id in "abc"),
        *("a>both", "b>both", "both>end", "c>end"),
    ),
    "leaving a loop early": graph(
        {"a": "pay", "out": BRANCH, "b": "pay", "again": loop("true", 2), "end": "pay"},
        *("a>out", edge("out>end", when=True), edge("out>b", when=False), "b>again", "again>end"),
        edge("again>a", back=True),
    ),
}


@pytest.fixture
def validate(app, idle_bank):
    @app.effect
    async def note(value) -> None: ...

    return app.graphs.validate


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
async def test_only_edges_that_can_bring_different_values_need_a_join(validate):
    for name, document in CLASHING.items():
        assert [problem.code for problem in await validate(document)] == ["needs_join"], name
    for name, document in SOUND.items():
        assert await validate(document) == [], name
    [problem] = await validate(fork())
    assert str(problem).startswith("edges[3]: a -> end and b -> end can both be taken")


async def test_a_clash_is_found_behind_any_number_of_branches(graphs):
    nodes, edges = {"n0": "pay"}, []
    for n in range(100):
        nodes |= {f"if{n}": BRANCH, f"then{n}": "pay", f"n{n + 1}": "pay"}
        edges += [f"n{n}>if{n}", edge(f"if{n}>then{n}", when=True), f"then{n}>n{n + 1}"]
        edges.append(edge(f"if{n}>n{n + 1}", **({"when": False} if n < 99 else {})))
    [problem] = await graphs.validate(graph(nodes, *edges))
    assert "then99 -> n100 and if99 -> n100" in problem.message


@pytest.mark.slow
async def test_a_wide_choice_does_not_hide_a_clash_after_it(graphs):
    cases = {f"case{n}": "pay" for n in range(700)}
    edges = [edge(f"start>{id}", when=f"value == '{id}'") for id in cases]
    edges += [f"{id}>top" for id in cases]
    document = graph(cases | TASKS | {"start": "pay"}, *edges, "top>a", "top>b", "a>end", "b>end")
    [problem] = await graphs.validate(document)
    assert "a -> end and b -> end" in problem.message
