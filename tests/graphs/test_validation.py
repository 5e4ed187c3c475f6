import pytest

from casework import Invalid

from support.graphs import edge, graph, loop

pytestmark = pytest.mark.anyio

TWO = {"a": "echo", "b": "echo"}
AGAIN = loop("true", 2)
TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def back(text):
    return edge(text, back=True)


def typed(gives, takes, **options):
    nodes = {"a": {"task": "echo", "output": gives}, "b": {"task": "echo", "input": takes}}
    return graph(nodes, edge("a>b", **options))


def field(schema, **rest):
    return {"type": "object", "required": ["x"], "properties": {"x": schema}, **rest}


async def test_every_problem_is_reported_at_once_with_its_line_and_path(graphs):
    document = """\
name: g
input: {$ref: "https://example.invalid/order.json"}
nodes:
  a: {task: ecko, retires: 2}
  b: {branch: "value >"}
  c: {task: echo, timeout: -1}
  c: {task: echo}
  d: {task: echo}
  e: {task: echo}
edges:
  - {from: a, to: bb}
  - {from: d, to: e}
  - {from: e, to: d}
"""
    problems = await graphs.validate(document)
    assert [(each.line, each.code, each.path) for each in problems] == [
        (2, "remote_ref", "input"),
        (4, "unknown_key", "nodes.a.retires"),
        (4, "unknown_handler", "nodes.a.task"),
        (5, "bad_expression", "nodes.b.branch"),
        (6, "bad_value", "nodes.c.timeout"),
        (7, "repeated_key", "nodes.c"),
        (11, "dangling_edge", "edges[0].to"),
        (13, "cycle", "edges[2]"),
    ]
    assert str(problems[1]) == "line 4: nodes.a.retires: unknown key: did you mean retries?"
    with pytest.raises(Invalid, match=r"line 2: input.*and 3 more") as refused:
        await graphs.preview(document)
    assert list(refused.value.problems) == problems


FAULTY = {
    "missing_key ": {"name": "g"},
    "unknown_key node": graph(TWO, node=1),
    "bad_value nodes": graph({}),
    "bad_value nodes.a b": graph({"a b": "echo"}),
    "bad_value nodes.a\n": graph({"a\n": "echo"}),
    "bad_value nodes.a.join": graph({"b": "echo", "a": {"join": "any"}}, "b>a"),
    "bad_value nodes.a.locks[0]": graph({"a": {"task": "echo", "locks": [" "]}}),
    "bad_value edges[0]": graph(TWO, 7),
    "unknown_kind nodes.a": graph({"a": {"run": "echo"}}),
    "unknown_key nodes.a.branch": graph({"a": {"task": "echo", "branch": "true"}}),
    "unknown_key nodes.a.input.type": graph({"a": {"input": TEXT}}),
    "missing_key nodes.a.fan_out": graph({"a": {"fan_out": {"max": 3}}}),
    "missing_key nodes.a.approval": graph({"a": {"approval": {"escalate_to": ["boss"]}}}),
    "unknown_handler nodes.a.fan_out.task": graph({"a": {"fan_out": {"task": "nope"}}}),
    "name_taken name": graph(TWO, name="double"),
    "call_cycle nodes.a.call": graph({"a": {"call": "g"}}),
    "unreachable nodes.b": graph(TWO, entries=["a"]),
    "unknown_node exits[0]": graph(TWO, exits=["c"]),
    "bad_entry entries[1]": graph(TWO, "a>b", entries=["a", "b"]),
    "bad_entry nodes.a": graph({"a": {"join": None}}),
    "repeated_edge edges[1]": graph(TWO, "a>b", "a>b"),
    "bad_edge edges[0].when": graph(TWO, edge("a>b", when=True)),
    "bad_edge edges[1].back": graph(TWO, "a>b", back("b>a")),
    "bad_loop nodes.b": graph({"a": "echo", "b": AGAIN}, "a>b"),
    "bad_loop nodes.own": graph({"own": AGAIN}, back("own>own")),
    "bad_loop nodes.entered": graph(
        TWO | {"entered": AGAIN},
        *(edge(f"{id}>entered", transform="1") for id in "ab"),
        back("entered>a"),
    ),
    "bad_loop nodes.s": graph(
        TWO | {"r": AGAIN, "s": AGAIN}, "a>b", "b>r", "r>s", back("r>a"), back("s>b")
    ),
    "bad_expression nodes.a.branch": graph({"a": {"branch": "1 + 1"}}),
    "bad_expression edges[0].transform": graph(TWO, edge("a>b", transform="valeu")),
    "unknown_node edges[0].when": graph(TWO, edge("a>b", when="nodes.c.ok")),
    "not_earlier nodes.c.branch": graph(TWO | {"c": {"branch": "nodes['b']"}}, "a>b", "a>c"),
    "bad_schema input": graph(TWO, input={"type": "text"}),
    "bad_schema output": graph(TWO, output={"$ref": "#/$defs/gone"}),
    "bad_schema config.schema": graph(TWO, config={"schema": {"allOf": [{"$ref": "#"}]}}),
    "bad_schema nodes.a.input.schema": graph({"a": {"input": {"schema": {"pattern": "("}}}}),
    "bad_schema nodes.a.output": typed({"pattern": "^(?=a)"}, {}),
    "bad_edge edges[1].when": graph(
        {"a": {"branch": "true"}, "b": "echo"}, edge("a>b", when=True), edge("a>b", when="false")
    ),
    "remote_ref nodes.a.output": typed(field({"$ref": "file:///schema.json"}), {}),
    "schema_mismatch edges[0]": typed(field(TEXT), field(NUMBER)),
    "schema_mismatch nodes.a": graph({"a": {"fan_out": {"task": "echo"}}}, input=TEXT),
    "schema_mismatch output": graph({"a": {"branch": "true"}}, input=TEXT, output=NUMBER),
    "schema_mismatch config.defaults": graph(
        TWO, config={"schema": field(TEXT), "defaults": {"x": 1}}
    ),
    "too_large nodes": graph({f"n{n}": "echo" for n in range(10_001)}),
    "secret config.defaults.db[0].PassWord": graph(
        TWO, config={"defaults": {"db": [{"PassWord": "x"}]}}
    ),
    "secret layout.x.stripeApiKey": graph(TWO, layout={"x": {"stripeApiKey": 1}}),
    "secret input.properties.secret.default": graph(
        TWO, input={"properties": {"secret": {"default": "x"}}}
    ),
    "secret output.examples[0].access-token": graph(
        TWO, output={"examples": [{"access-token": "x"}]}
    ),
    "secret edges[0].transform": graph(TWO, edge("a>b", transform="{'api_key': 'k'}")),
}


@pytest.mark.parametrize("expected", FAULTY)
async def test_a_fault_gives_one_problem_with_its_code_and_place(graphs, expected):
    assert [f"{each.code} {each.path}" for each in await graphs.validate(FAULTY[expected])] == [
        expected
    ]


@pytest.mark.parametrize(
    ("gives", "takes"),
    [
        ({"enum": [1, 2]}, {"const": 3}),
        ({"type": "integer", "maximum": 3}, {"minimum": 4}),
        ({"type": "object", "additionalProperties": False}, {"required": ["x"]}),
    ],
)
async def test_schemas_that_cannot_fit_are_refused_unless_a_transform_lies_between(
    graphs, gives, takes
):
    assert [each.code for each in await graphs.validate(typed(gives, takes))] == ["schema_mismatch"]
    assert await graphs.validate(typed(gives, takes, transform="value")) == []


@pytest.mark.parametrize(
    "document",
    [
        typed({"type": "integer"}, NUMBER),
        typed({"type": "object"}, field(TEXT)),
        typed({"type": ["string", "null"]}, TEXT),
        graph(TWO, input={"properties": {"children": {"items": {"$ref": "#"}}, "$ref": TEXT}}),
        graph(TWO, input={"const": {"$ref": "https://example.invalid"}}),
        graph(TWO, input={"required": ["password"], "properties": {"password": TEXT}}),
        graph({"reset_password": "echo"}, config={"defaults": {"max_tokens": 5, "secret": None}}),
        graph(TWO, config={"schema": field(TEXT)}),
        graph(TWO, edge("a>b", transform="{'password': input.password}")),
        graph(TWO, edge("a>b", transform="'nodes.c' + value.nodes.c // nodes.d")),
        graph(
            {"a": {"branch": "has(nodes.b)"}, "b": "echo", "r": AGAIN}, "a>b", "b>r", back("r>a")
        ),
    ],
)
async def test_what_can_work_is_accepted(graphs, document):
    assert await graphs.validate(document) == []


@pytest.mark.slow
async def test_any_part_of_a_document_may_be_of_the_wrong_type(graphs):
    whole = graph(
        {
            "a": {"task": "echo", "locks": [{"shared": "x"}], "output": {}},
            "b": {"fan_out": {"task": "echo", "over": "[1]"}},
            "c": {"input": {"schema": {}, "exclude": "[]"}},
            "r": AGAIN,
        },
        *("a>b", edge("b>c", when="true"), "c>r", back("r>a")),
        config={"schema": {}, "defaults": {}},
        entries=["a"],
        exits=["r"],
    )

    def spoiled(part):
        yield from ([[]], -1.5)
        for key, inner in part.items() if isinstance(part, dict) else ():
            yield from (part | {key: each} for each in spoiled(inner))
        for at, inner in enumerate(part) if isinstance(part, list) else ():
            yield from ([*part[:at], each, *part[at + 1 :]] for each in spoiled(inner))

    assert await graphs.validate(whole) == []
    for document in list(spoiled(whole))[2:]:
        assert await graphs.validate(document), document


async def test_a_drawing_keeps_titles_as_text(graphs):
    nodes = {"end": {"branch": "value > 1", "title": '"] <b>x</b>\n%%'}, "a": "echo", "r": AGAIN}
    drawn = await graphs.preview(graph(nodes, edge("end>a", when=True), "a>r", back("r>end")))
    assert drawn.mermaid().split("\n    ") == [
        "flowchart TD",
        'n0{"#34;#93; #60;b#62;x#60;/b#62; #37;#37;<br>value #62; 1"}',
        'n1["a<br>echo"]',
        'n2{{"r<br>while true (at most 2)"}}',
        'n2 -.->|"again"| n0',
        "n1 --> n2",
        'n0 -->|"true"| n1',
    ]
