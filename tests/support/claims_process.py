"""An application that files claims, runs its own worker, and kills itself around a commit.

    python claims_process.py KIND URL KILLS

It imports everything once, and forks for each life.
"""

import asyncio
import itertools
import os
import random
import signal
import sys
import threading
from contextlib import suppress

from casework import App, Context
from casework.integrations.appdb import moves

from support import is_postgres, shops, sql

#: Where a life may end. "anywhere" is a timer, so that it also hits inside a commit.
POINTS = ["filed", "committed", "moved", "booked", "booking committed", "anywhere"]


def declare(app, shop, reach=lambda point: None):
    def body(tx, name):
        tx.write(f"booking {name}")
        tx.after_commit(lambda: reach("booking committed"))
        reach("booked")
        return name

    book = shop.transaction(body, timeout=2)  # a dead attempt is waited for that long

    @app.workflow
    async def payout(ctx: Context, name: str) -> str:
        return await book(name)

    return payout


async def live(kind, url, life):
    chance, point = random.Random(life), POINTS[life % len(POINTS)]
    left = itertools.count(chance.randrange(3), -1)

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def reach(here):
        if here == point and next(left) <= 0:
            die()

    app = App()
    shop = shops.shop_of(kind, app, url)
    payout, outbox = declare(app, shop, reach), shop.database._outbox
    move, move_committed = moves.move, outbox.move_committed

    async def moving(*row):
        moved = await move(*row)
        reach("moved")
        return moved

    moves.move = moving
    outbox.move_committed = lambda ids: (ids and reach("committed"), move_committed(ids))

    def file(tx, name):
        tx.write(f"claim {name}")
        tx.start(payout, name, label=name)  # with no key, which would hide a second start
        reach("filed")
        if chance.random() < 0.3:
            raise shops.Rollback

    async with app.worker():
        for number in itertools.count():
            if number == 1 and point == "anywhere":
                threading.Timer(chance.uniform(0, 0.05), die).start()
            with suppress(shops.Rollback):
                await shop.request(lambda tx, number=number: file(tx, f"{life}-{number}"))
            await asyncio.sleep(0.01)


def main(kind, url, kills):
    shops.shop_of(kind, App(), url)
    for life in range(int(kills)):
        if (pid := os.fork()) == 0:
            signal.alarm(60)
            asyncio.run(live(kind, url, life))
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status == -signal.SIGKILL, f"life {life} ended with {status}"
        if is_postgres(db := os.environ["CASEWORK_DB"]):
            sql(db, "UPDATE workers SET expires_at = 0")


if __name__ == "__main__":
    main(*sys.argv[1:])
