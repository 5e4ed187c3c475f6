"""Random valid graphs, run with a rebuild after every outcome, against a plain evaluator."""

import random
from collections import Counter

import pytest

from support import PATIENCE, until
from support.graphs import BOB, edge, graph, loop

pytestmark = [pytest.mark.anyio, pytest.mark.slow, pytest.mark.usefixtures("rebuilt")]

# Each expression, beside what it means.
CONDITIONS = {"value % 2 == 0": lambda n: n % 2 == 0, "value % 3 != 0": lambda n: n % 3 != 0}
TRANSFORMS = {"value + 2": lambda n: n + 2, "value * 3": lambda n: n * 3, None: lambda n: n}
NUMBERS = {
    "[value, -1, value + 1].filter(n, n != 1)": lambda n: [m for m in (n, -1, n + 1) if m != 1]
}
NUMBERS["[value, value, 7]"] = lambda n: [n, n, 7]
POLICIES = ("wait_all", "fail_fast", "collect")


class Maker:
    """Builds a graph out of blocks, each of which takes a number and gives one."""

    def __init__(self, seed):
        self.chance, self.nodes, self.edges = random.Random(seed), {}, []

    def node(self, spec, *sources, **options):
        id = f"n{self.chance.randrange(100)}_{len(self.nodes)}"  # so that ids have no useful order
        self.nodes[id] = spec
        for source in sources:
            self.edges.append(
                edge(f"{source}>{id}", **{k: v for k, v in options.items() if v is not None})
            )
        return id

    def block(self, last, depth):
        pick = self.chance.choice
        simple = [self.task, self.task, self.gate, self.call, self.fan_out]
        kind = pick(
            simple + [self.branch, self.join, self.repeat, self.chain] * (2 if depth else 0)
        )
        return kind(last, depth - 1)

    def task(self, last, depth):
        return self.node("pay", last, transform=self.chance.choice([*TRANSFORMS]))

    def gate(self, last, depth):
        return self.node({self.chance.choice(["approval", "input"]): {}}, last)

    def call(self, last, depth):
        return self.node({"call": self.chance.choice(["double", "inner"])}, last)

    def chain(self, last, depth):
        return self.block(self.block(last, depth), depth)

    def fan_out(self, last, depth):
        pick = self.chance.choice
        policy = pick(POLICIES)
        over = pick([*NUMBERS]) if policy == "collect" else "[value, value, 7]"
        spec = {"task": "pay", "over": over, "policy": policy, "concurrency": pick([1, 3])}
        return self.node("total", self.node({"fan_out": spec}, last))

    def branch(self, last, depth):
        fork = self.node({"branch": self.chance.choice([*CONDITIONS])}, last)
        ways = [self.block(self.node("echo", fork, when=way), depth) for way in (True, False)]
        return self.node("echo", *ways)

    def join(self, last, depth):
        policy = self.chance.choice(POLICIES)
        members = [self.block(last, depth), self.block(last, depth)]
        members.append(self.node("pay", last, when=self.chance.choice([*CONDITIONS])))
        if policy == "collect":
            members.append(self.node("decline", last))
        return self.node("total", self.node({"join": policy}, *members))

    def repeat(self, last, depth):
        head = self.node("pay", last)
        spec = loop(self.chance.choice([*CONDITIONS]), 2, exhausted="continue")
        end = self.node(spec, self.block(head, depth))
        self.edges.append(edge(f"{end}>{head}", back=True, transform="value + 2"))
        return self.node("total", end)

    def document(self, name):
        self.chain(self.node("echo"), 2)
        return graph(self.nodes, *self.edges, name=name)


def total(value):
    """The sum of all the numbers in a value, and of the lengths of its texts."""
    if isinstance(value, dict | list):
        return sum(map(total, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, int) else len(value or "")


class Evaluator:
    """Goes through the nodes in the order in which they were made, and jumps back for a loop."""

    def __init__(self, document):
        self.nodes, self.edges = document["nodes"], document["edges"]
        self.paid, self.states = [], {}

    def run(self, number):
        ids, outputs, choices, passes = [*self.nodes], {}, {}, Counter()
        at, looped = 0, number
        while at < len(ids):
            id, at = ids[at], at + 1
            spec = self.nodes[id]
            incoming = [e for e in self.edges if e["to"] == id and not e.get("back")]
            taken = {
                e["from"]: TRANSFORMS[e.get("transform")](outputs[e["from"]])
                for e in incoming
                if self.states[e["from"]] == "succeeded" and self.holds(e, outputs, choices)
            }
            if not taken and looped is None:
                self.states[id] = "skipped"
                continue
            value, looped = next(iter(taken.values())) if looped is None else looped, None
            self.states[id] = "failed" if spec.get("task") == "decline" else "succeeded"
            if "branch" in spec:
                choices[id] = CONDITIONS[spec["branch"]](value)
            elif spec.get("join") == "collect":
                value = {e["from"]: self.member(e["from"], taken) for e in incoming}
            elif "join" in spec:
                value = taken
            elif "repeat" in spec:
                passes[id] += 1
                holds = CONDITIONS[spec["repeat"]["while"]](value)
                if holds and passes[id] < 2:
                    [head] = [e["to"] for e in self.edges if e["from"] == id and e.get("back")]
                    at, looped = ids.index(head), value + 2
                    continue
                value = [value, passes.pop(id), "exhausted" if holds else "done"]
            else:
                value = self.work(spec, value)
            outputs[id] = value
        return outputs[ids[-1]]

    def holds(self, edge, outputs, choices):
        when = edge.get("when")
        if isinstance(when, str):
            return CONDITIONS[when](outputs[edge["from"]])
        return when is None or when == choices[edge["from"]]

    def member(self, id, taken):
        return [self.states[id], taken.get(id), "Declined: no" * (self.states[id] == "failed")]

    def work(self, spec, value):
        if "fan_out" in spec:
            numbers = NUMBERS[spec["fan_out"]["over"]](value)
            results = [n >= 0 and self.work({"task": "pay"}, n) for n in numbers]
            if spec["fan_out"]["policy"] != "collect":
                return results
            return [
                ["succeeded", n] if n else ["failed", "Declined: -1 is negative"] for n in results
            ]
        if "input" in spec:
            return value + 10
        if "call" in spec:
            return 2 * value if spec["call"] == "double" else value + 5
        if spec.get("task") == "pay":
            self.paid.append(value)
            return value + 1
        return total(value) if spec.get("task") == "total" else value


async def answer_until_it_ends(app, run):
    async def has_ended():
        for task in await app.tasks.list(run=run.id, state="pending"):
            answer = task.evidence + 10 if task.kind == "input" else None
            await app.tasks.decide(task.id, BOB, approved=True, amendment=answer)
        return (await app.runs.get(run.id)).status in ("completed", "failed", "needs_repair")

    await until(has_ended, 3 * PATIENCE)
    return await run.result()


async def test_random_graphs_do_what_a_plain_evaluator_does(app, bank):
    app.step(total)
    await app.graphs.deploy(
        graph({"a": "echo", "b": "echo"}, edge("a>b", transform="value + 5"), name="inner")
    )
    for seed in range(16):
        document = Maker(seed).document(f"g{seed}")
        run, plain = await bank.start(document, seed), Evaluator(document)
        assert await answer_until_it_ends(app, run) == plain.run(seed), seed
        assert sorted(bank.paid[run.id]) == sorted(plain.paid), seed
        assert await bank.states(run) == plain.states, seed
