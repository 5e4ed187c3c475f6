"""How graphs grow, and what a task costs beside a Python workflow's call: `graphs.py [SIZE ...]`.

Each figure is the best of three rounds, each on a fresh database. Every task is an effect.
"""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from stores import KINDS, fresh_stores

from casework import App, Context

SIZES = (1_000, 10_000)
ROUNDS = 3
AT_ONCE = 100


def chain(size: int, round: int) -> str:
    """As YAML, and different in each round, so that no cache has seen it."""
    nodes = "".join(f"  r{round}n{n}: {{task: add}}\n" for n in range(size))
    edges = "".join(f"  - {{from: r{round}n{n - 1}, to: r{round}n{n}}}\n" for n in range(1, size))
    return f"name: chain\nnodes:\n{nodes}edges:\n{edges}"


async def timed(
    work: Awaitable[object], expected: object, clock: Callable[[], float] = time.perf_counter
) -> float:
    began = clock()
    if await work != expected:
        raise RuntimeError("the benchmark got a wrong result")
    return clock() - began


async def measure(url: str, size: int, round: int) -> dict[str, float]:
    app = App(url)

    @app.effect
    async def add(number: int) -> int:
        return number + 1

    @app.workflow
    async def python_chain(ctx: Context, number: int) -> int:
        for _ in range(size):
            number = await add(number)
        return number

    @app.workflow
    async def python_fan_out(ctx: Context, numbers: list[int]) -> list[int]:
        return await asyncio.gather(*map(add, numbers))

    async def run(name: str, given: object) -> object:
        return await (await app.start(name, given)).result()

    text, items, sums = chain(size, round), [*range(size)], [*range(1, size + 1)]
    each = {"fan_out": {"task": "add", "max": size, "concurrency": AT_ONCE}}
    async with app, app.worker():
        await app.graphs.deploy({"name": "fan_out", "nodes": {"each": each}})
        await run("fan_out", [0])  # for imports and connections
        seconds = {"validate, CPU": await timed(app.graphs.validate(text), [], time.process_time)}
        await app.graphs.deploy(text)
        return seconds | {
            "graph chain": await timed(run("chain", 0), size),
            "Python chain": await timed(run("python_chain", 0), size),
            "graph fan-out": await timed(run("fan_out", items), sums),
            "Python fan-out": await timed(run("python_fan_out", items), sums),
        }


def report(kind: str, best: dict[str, dict[int, float]], sizes: list[int]) -> None:
    print(f"\n{kind:<26}", *(f"{size:>10,}" for size in sizes), f"{'growth':>10}")
    for what, seconds in best.items():
        growth = seconds[sizes[-1]] / seconds[sizes[0]]
        print(f"{what:<26}", *(f"{seconds[size]:>8.3f} s" for size in sizes), f"{growth:>9.1f}x")
    for shape in ("chain", "fan-out"):
        ratios = (best[f"graph {shape}"][size] / best[f"Python {shape}"][size] for size in sizes)
        print(f"{f'{shape}, graph to Python':<26}", *(f"{ratio:>9.2f}x" for ratio in ratios))


def main() -> None:
    sizes = [int(argument) for argument in sys.argv[1:]] or [*SIZES]
    for kind in KINDS:
        best: dict[str, dict[int, float]] = defaultdict(dict)
        with fresh_stores(kind) as fresh:
            for round in range(ROUNDS):
                for size in sizes:
                    number = ROUNDS * KINDS.index(kind) + round
                    for what, seconds in asyncio.run(measure(fresh(), size, number)).items():
                        best[what][size] = min(seconds, best[what].get(size, seconds))
        report(kind, best, sizes)


if __name__ == "__main__":
    main()
