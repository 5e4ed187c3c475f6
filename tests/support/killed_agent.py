"""An agent that refunds once approved, in a worker process that kills itself where it is told."""

import asyncio
import os
import signal

from casework import App, Landed, NotLanded, current_call

from support import frameworks
from support.world import World

TURNS = [[("look_up", {"order": "A"})], [("refund", {"order": "A", "amount": 480})]]
ANSWERS = ["a teapot", "refunded 480"]


def refunding(build, app, url, world, at=lambda moment: None):
    def look_up(order: str) -> str:
        return "a teapot"

    def refund(order: str, amount: int) -> str:
        at("before the payment")
        world.note("paid", current_call().run_id)
        at("after the payment")
        return f"refunded {amount}"

    def find(amount):
        paid = world.count("paid", current_call().run_id)
        return Landed(f"refunded {amount}") if paid else NotLanded()

    options = {"approve": ["refund"], "approvers": ["finance"], "price": lambda response: 1}
    frameworks.serve(
        build, app, url, look_up, refund, effects={"refund": {"check": find}}, **options
    )


def work(build, db, url, folder, run_id, moment):
    os.environ["CASEWORK_DB"] = db
    os.chdir(folder)
    from support.payments_process import at_commit

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    async def main():
        world = World(folder)
        async with App(db, clock=world.clock) as app:
            refunding(build, app, url, world, lambda now: now == moment and die())
            async with app.worker(lease=3600):
                if isinstance(moment, tuple):
                    at_commit(*moment, die)
                await app.runs.result(run_id)
                os._exit(0)

    asyncio.run(main())
