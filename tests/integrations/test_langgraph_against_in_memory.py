"""Random batches go to casework's store and to LangGraph's own, and the answers must agree."""

import random

import pytest
from langgraph.store.base import GetOp, Item, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from casework.integrations.langgraph import MemoryStore

LABELS = ["a", "a_b", "a%", "ab", "é"]
KEYS = ["k", "K", "", "k\0%"]
FILTERS = [
    None,
    {"n": 1},
    {"n": {"$gte": 1, "$lt": "3"}},
    {"n": {"$gt": 0.5}, "tags": ["x", {"y": 1}]},
    {"n": {"$lte": 1}, "missing": None},
    {"inner": {"n": {"$ne": 1}}},
    {"inner": {}},
    {"tags": {"$eq": ["x"]}},
    {"tags": ("x",)},
]


class Chance(random.Random):
    def path(self, least, labels=LABELS):
        return tuple(self.choices(labels, k=self.choice([least, 1, 1, 2, 2, 3])))

    def value(self):
        return {
            "n": self.choice([0, 1, 1.0, True, "2", 3]),
            "tags": self.choice([["x"], ("x",), ["x", {"y": 1, "z": 2}], "x", []]),
            "inner": self.choice([{"n": 1}, {"n": 2}, {}, None]),
        }

    def op(self, namespaces):
        namespace, key = self.choice(namespaces), self.choice(KEYS)
        page = {"limit": self.choice([0, 2, 100, 100]), "offset": self.choice([0, 0, 1, 3])}
        conditions = tuple(
            MatchCondition(side, self.path(0, [*LABELS, "*", "*", "*"]))
            for side in ("prefix", "suffix")
            if self.random() < 0.4
        )
        prefix, query = namespace[: self.randrange(3)], self.choice([None, "ignored"])
        weighted = [
            (5, PutOp(namespace, key, self.value())),
            (1, PutOp(namespace, key, None)),
            (2, GetOp(namespace, key)),
            (4, SearchOp(prefix, self.choice(FILTERS), query=query, **page)),
            (2, ListNamespacesOp(conditions, self.choice([None, 1, 2]), **page)),
        ]
        return self.choices([op for _, op in weighted], [weight for weight, _ in weighted])[0]


def tidied(store):
    """LangGraph's store keeps empty namespaces, and orders them by first use. Ours does neither."""
    items = sorted(store.search((), limit=1000), key=lambda item: item.namespace)
    fresh = InMemoryStore()
    fresh.batch([PutOp(item.namespace, item.key, item.value) for item in items])
    return fresh


def seen(answer):
    if isinstance(answer, list):
        return [seen(each) for each in answer]
    if isinstance(answer, Item):
        return type(answer), answer.namespace, answer.key, repr(answer.value)
    return answer


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
async def test_the_store_answers_as_langgraphs_in_memory_store_does(app, seed):
    chance, ours, theirs = Chance(seed), MemoryStore(app), InMemoryStore()
    namespaces = [chance.path(1) for _ in range(8)]
    answered = 0
    for _ in range(80):
        ops = [chance.op(namespaces) for _ in range(chance.randint(1, 5))]
        expected = [None if isinstance(op, PutOp) else tidied(theirs).batch([op])[0] for op in ops]
        theirs.batch(ops)
        assert seen(await ours.abatch(ops)) == seen(expected), ops
        answered += sum(map(bool, expected))
    assert answered > 30
