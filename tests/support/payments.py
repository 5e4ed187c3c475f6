"""Workflows that pay invoices in a `World`, for tests that break their workers."""

import asyncio
import os
import signal
import subprocess
import sys

from casework import Landed, NotLanded, current_call

from support import until

#: Longer than any test, so such a lease is never renewed and never runs out.
LONG_LEASE = 3600
SETTLE, TIMEOUT = 30, 600


def define(app, world):
    """Each workflow takes an invoice's name. A payment passes the gates "sending" and "paid"."""

    async def transfer(invoice: str) -> str:
        await world.pass_gate("sending", invoice, current_call().key)
        await world.pass_gate("paid", invoice, current_call().key)
        return f"receipt for {invoice}"

    def transfer_in_a_thread(invoice: str) -> str:
        return asyncio.run(transfer(invoice))

    def has_landed():
        return any(note.key == current_call().key for note in world.notes("paid"))

    async def look_up(invoice: str) -> Landed[str] | NotLanded:
        world.note("checked", invoice)
        return Landed(f"receipt for {invoice}") if has_landed() else NotLanded()

    async def transfer_once_a_key(invoice: str) -> str:
        world.note("offered", invoice, current_call().key)
        return f"receipt for {invoice}" if has_landed() else await transfer(invoice)

    def transfer_by_a_command(invoice: str) -> str:
        subprocess.run([sys.executable, "-c", ""], check=True)
        return transfer_in_a_thread(invoice)

    # No retries, so that a crash which used one up would show.
    options = {"retries": 0, "timeout": TIMEOUT}
    pay = app.effect(transfer, name="pay", **options)
    checked = {"check": look_up, "settle": SETTLE, **options}
    pay_checked = app.effect(transfer, name="pay_checked", **checked)
    pay_in_a_thread = app.effect(transfer_in_a_thread, name="pay_in_a_thread", **checked)
    pay_by_a_command = app.effect(transfer_by_a_command, name="pay_by_a_command", **checked)
    pay_idempotent = app.effect(transfer_once_a_key, name="pay_again", idempotent=True, **options)

    @app.step
    async def archive(invoice: str) -> int:
        await world.pass_gate("archiving", invoice)
        return os.getpid()

    def pay_and_archive(name, effect):
        @app.workflow(name=name)
        async def workflow(ctx, invoice: str) -> str:
            receipt = await effect(invoice)
            await archive(invoice)
            return receipt

    pay_and_archive("unchecked", pay)
    pay_and_archive("checked", pay_checked)
    pay_and_archive("threaded", pay_in_a_thread)
    pay_and_archive("spawning", pay_by_a_command)
    pay_and_archive("idempotent", pay_idempotent)

    @app.workflow
    async def archive_first(ctx, invoice: str) -> int:
        archived_by = await archive(invoice)
        await pay(invoice)
        return archived_by

    @app.workflow
    async def pay_tomorrow(ctx, invoice: str) -> str:
        await ctx.sleep(86_400)
        return await pay(invoice)

    @app.workflow
    async def instalments(ctx, invoice: str) -> None:
        async def instalment(number):
            await ctx.sleep(0.01 * number)
            await archive(f"{invoice}/{number}")
            await ctx.sleep(0.01)
            await pay(f"{invoice}/{number}")

        await asyncio.gather(*map(instalment, range(3)))

    @app.workflow
    async def two_approvals(ctx, invoice: str) -> list[str]:
        return [(await ctx.wait_for("approved", {"invoice": invoice})).payload for _ in range(2)]

    @app.workflow
    async def nothing(ctx) -> None:
        pass

    @app.effect(**options)
    async def hog_the_loop() -> None:
        world.block_at_gate("hogging")

    @app.workflow
    async def blocking(ctx) -> None:
        await hog_the_loop()

    @app.step
    async def poison() -> None:
        world.note("poisoned")
        os.kill(os.getpid(), signal.SIGKILL)

    @app.workflow
    async def poisonous(ctx) -> None:
        await poison()

    @app.step(retries=1)
    async def fetch_rate(invoice: str) -> int:
        world.note("fetching", invoice)
        if world.count("fetching", invoice) == 1:
            raise ConnectionError("the first try fails")
        return 7

    @app.workflow
    async def fee(ctx, invoice: str) -> str:
        return await pay_checked(f"fee on {invoice}")

    @app.workflow
    async def every_call(ctx, invoice: str) -> list:
        await archive(invoice)
        rate = await fetch_rate(invoice)
        first = await pay_checked(invoice)
        second = await pay_idempotent(f"tax on {invoice}")
        await ctx.sleep(60)
        approval = await ctx.wait_for("approved", {"invoice": invoice})
        sent = await ctx.events.send("booked", {"invoice": invoice}, rate)
        booked = await ctx.wait_for("booked", {"invoice": invoice})
        third = await ctx.child(fee, invoice)
        return [first, second, third, approval.payload, str(sent), booked.payload]

    return app


async def caught_up(app):
    """Returns once a worker has taken everything that is due now, and has nothing running."""
    await (await app.start("nothing")).result()

    async def nothing_runs():
        return not await app.runs.list(status="running")

    await until(nothing_runs)
