"""Schemas that would take for ever. Nothing here is timed: a fault would never return."""

import pytest

from casework import Invalid

from support.graphs import graph

pytestmark = pytest.mark.anyio

DIALECT = "https://json-schema.org/draft/2020-12/schema"
GREEDY, NEARLY = "^(a+)+$", "a" * 100 + "!"


def nested(depth, wrap, inner):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


async def misfit(graphs, schema, value):
    config = {"schema": {"properties": {"x": schema}}, "defaults": {"x": value}}
    return " ".join(map(str, await graphs.validate(graph({"a": "echo"}, config=config))))


@pytest.mark.parametrize(
    ("schema", "good", "bad", "words"),
    [
        ({"pattern": GREEDY}, "aaa", NEARLY, "does not match"),
        ({"$schema": DIALECT, "pattern": GREEDY}, 1, NEARLY, "does not match"),
        ({"pattern": "b$"}, "ab", "ab\n", "does not match"),
        (
            {"patternProperties": {GREEDY: {"type": "string"}}, "additionalProperties": False},
            {"aa": ""},
            {NEARLY: ""},
            "is not allowed",
        ),
        (
            {"patternProperties": {"^a": {"type": "string"}}, "additionalProperties": {"const": 1}},
            {"aa": "", "b": 1},
            {"aa": 1},
            "at x.aa",
        ),
        ({"uniqueItems": True}, [1, True, [], {}, [1], [True]], [{"a": 1}, {"a": 1.0}], "repeated"),
    ],
)
async def test_patterns_and_uniqueness_are_checked_without_backtracking(
    graphs, schema, good, bad, words
):
    assert await misfit(graphs, schema, good) == ""
    assert words in await misfit(graphs, schema, bad)


async def test_what_cannot_be_checked_in_linear_time_is_refused(graphs):
    twice = {"allOf": [{"items": {"$ref": "#/properties/x"}}] * 2}
    assert "too many steps" in await misfit(graphs, twice, nested(40, lambda each: [each], 1))
    assert "look-around" in await misfit(graphs, {"pattern": "(?!a)"}, "")
    both = {"patternProperties": {"a": {}}, "unevaluatedProperties": False}
    assert "use additionalProperties" in await misfit(graphs, both, {})


async def test_comparing_deep_schemas_does_not_multiply(graphs):
    def level(inner):
        return {"type": "object", "required": [*"abc"], "additionalProperties": inner}

    deep = nested(20, level, {"type": "string"})
    assert await graphs.validate(graph({"a": {"task": "echo", "input": deep}}, input=deep)) == []


async def test_a_long_key_is_cut_in_each_problem_beneath_it(graphs):
    problems = await graphs.validate(graph({"a" * 100_000: {"task": "echo", "x": 1}}))
    assert max(len(str(problem)) for problem in problems) < 400


async def test_an_input_gates_answer_is_matched_without_backtracking(app, bank):
    run = await bank.start(graph({"ask": {"input": {"schema": {"pattern": GREEDY}}}}))
    with pytest.raises(Invalid, match="does not match"):
        await bank.decide(run, amendment=NEARLY)
    await bank.decide(run, amendment="aa")
    assert await run.result() == "aa"
