"""Random workflows whose calls fail at first are retried until they end, or a retry is refused."""

import asyncio
import itertools
import random
from collections import Counter

import pytest

from casework import Conflict

from support.flow import status
from support.scenes import Declined

pytestmark = pytest.mark.slow

LEAVES = ["pay", "pay", "read", "read", "sleep", "bug"]
BRANCHES = ["both", "both", "gather", "group", "timeout", "finally", "wrap", "child"]


def program(chance, numbers, depth):
    """A tree of (kind, number, subtrees). A leaf's number says how often it fails."""
    if depth == 0 or chance.random() < 0.15:
        return [chance.choice(LEAVES), next(numbers) * 10 + chance.choice([0, 0, 0, 1, 1, 2]), []]
    kind = chance.choice(BRANCHES)
    count = 2 if kind in ("both", "gather", "group") else 1
    return [kind, next(numbers) * 10, [program(chance, numbers, depth - 1) for _ in range(count)]]


def numbers_of(tree, kind):
    own = [tree[1]] if tree[0] == kind else []
    return own + [number for subtree in tree[2] for number in numbers_of(subtree, kind)]


async def test_no_retry_pays_twice_skips_a_payment_or_strands_a_run(app, t):
    tries, paid, retries = Counter(), Counter(), Counter()

    def fail_at_first(number):
        tries[number] += 1
        if tries[number] <= number % 10:
            raise Declined

    @app.effect(fails_on=Declined)
    async def pay(number: int) -> None:
        fail_at_first(number)
        paid[number] += 1

    @app.step
    async def read(number: int) -> None:
        fail_at_first(number)

    async def walk(ctx, root, tree):
        kind, number, subtrees = tree
        if kind in ("pay", "read"):
            await {"pay": pay, "read": read}[kind](number)
        elif kind == "sleep":
            await ctx.sleep(number % 10 + 1)
        elif kind == "bug":
            if retries[root] < number % 10:  # stands in for code that is fixed by then
                raise KeyError
        elif kind == "both":
            for subtree in subtrees:
                await walk(ctx, root, subtree)
        elif kind == "gather":
            await asyncio.gather(*(walk(ctx, root, subtree) for subtree in subtrees))
        elif kind == "group":
            async with asyncio.TaskGroup() as group:
                for subtree in subtrees:
                    group.create_task(walk(ctx, root, subtree))
        elif kind == "timeout":
            async with asyncio.timeout(50):
                await walk(ctx, root, subtrees[0])
        elif kind == "finally":
            try:
                await walk(ctx, root, subtrees[0])
            finally:
                await read(number)
        elif kind == "wrap":
            try:
                await walk(ctx, root, subtrees[0])
            except Declined as error:
                await read(number)
                raise RuntimeError from error
        else:
            await ctx.child(work, [root, subtrees[0]])

    @app.workflow
    async def work(ctx, given: list):
        await walk(ctx, *given)

    chance, numbers = random.Random(1), itertools.count(1)
    trees = [program(chance, numbers, 3) for _ in range(60)]
    going = {root: await app.start(work, [root, tree]) for root, tree in enumerate(trees)}
    completed = 0
    while going:
        await t.advance(3600)
        for root, run in list(going.items()):
            found, tree = await status(app, run), trees[root]
            assert found in ("completed", "failed"), (tree, await app.runs.get(run.id))
            assert retries[root] <= 20, tree
            if found == "completed":
                assert all(paid[number] for number in numbers_of(tree, "pay")), tree
                completed += bool(retries[root])
                del going[root]
                continue
            retries[root] += 1
            try:
                await app.runs.retry(run.id)
            except Conflict:
                del going[root]
    assert set(paid.values()) == {1}
    assert completed > 20
