"""The feed: one order with nothing missing, and checkpoints that only go forward."""

from casework.api.app import App
from casework.errors import Conflict, Invalid
from casework.testing.conformance.checks import Subject, refused, same
from casework.testing.conformance.environment import ROUNDS, Environment, race, together

checks = Subject("feed")


@checks.add("another system never hears of a failed run, or hears of it twice")
async def racing_readers_among_writers_miss_nothing(env: Environment) -> None:
    racers = await env.racers()
    opened: list[str] = []
    heard: list[list[str]] = [[] for _ in racers]
    cursors = [0 for _ in racers]

    async def listen(racer: int, app: App) -> None:
        changes = await app.feed.read(after=cursors[racer], limit=1000)
        heard[racer] += [change.id for change in changes]
        cursors[racer] = changes.cursor

    async def write_and_listen(racer: int, app: App) -> None:
        for _ in range(2 * ROUNDS):  # two at once, so that commits often overtake each other
            openings = await together(app.cases.open("claim"), app.cases.open("claim"))
            opened.extend(opening.case.id for opening in openings)
            await listen(racer, app)

    await together(*(write_and_listen(*each) for each in enumerate(racers)))
    await together(*(listen(*each) for each in enumerate(racers)))
    for ids in heard:
        same(sorted(ids), sorted(opened), "the changes that a reader heard")
        same(ids, heard[0], "the order in which two readers heard them")
    same(len(await env.neighbour.feed.read()), 0, "changes that another tenant sees")


@checks.add("two readers both believe that a change is theirs to handle")
async def one_racer_moves_a_checkpoint(env: Environment) -> None:
    racers, feed = await env.racers(), env.app.feed
    for number in range(ROUNDS):
        await env.case(claim=str(number))
        position = (await feed.read()).cursor
        saves = (app.feed.save("reader", position, version=number) for app in racers)
        same(sum(map(bool, await race(saves, Conflict))), 1, "racers who moved it")
    await refused(Conflict, feed.save("reader", position - 1, version=ROUNDS), "going back")
    await refused(Invalid, feed.save("reader", position + 1, version=ROUNDS), "passing the end")
