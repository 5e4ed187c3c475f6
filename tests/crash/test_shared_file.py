"""Four workers, the command line and an app all use one SQLite file at once."""

import asyncio
import itertools
import json

import pytest

pytestmark = pytest.mark.parametrize("db", ["sqlite"], indirect=True)

APP = "support.payments_process:app"


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_nobody_hears_that_the_database_is_locked(app, world, processes):
    async def command(*arguments):
        process = processes.casework(*arguments, "--json")
        assert await process.exit_code(120) == 0, process.output
        return json.loads(process.output)

    async def operate(invoice):
        started = await command("start", APP, "two_approvals", "--input", json.dumps(invoice))
        await command("runs", "pause", started["id"])
        for approver in ("Ada", "Grace"):
            send = ["events", "send", "approved", f"invoice={invoice}"]
            # The command reads the real clock, and the workers one that is years ahead.
            await command(*send, "--payload", json.dumps(approver), "--keep-for", "36500d")
        await command("runs", "list")
        await command("runs", "resume", started["id"])
        assert await app.runs.result(started["id"], timeout=60) == ["Ada", "Grace"]
        await command("runs", "verify", started["id"])

    async def keep_busy():
        while not operators.done():
            invoices.append(invoice := f"INV-{next(numbers)}")
            await (await app.start("unchecked", invoice)).result()

    # They start together on a file that does not exist yet.
    workers = [processes.casework("worker", APP, "--concurrency", "5") for _ in range(4)]
    for worker in workers:
        await worker.says("worker ready")
    invoices, numbers = [], itertools.count()
    operators = asyncio.gather(operate("A"), operate("B"))
    await asyncio.gather(operators, *(keep_busy() for _ in range(24)))

    paid = world.notes("paid")
    print(f"{len(paid):,} runs went through while the commands ran")
    assert sorted(note.about for note in paid) == sorted(invoices)
    assert {note.pid for note in paid} == {worker.pid for worker in workers}
    for worker in workers:
        assert worker.alive
        assert len(worker.output.splitlines()) == 1, worker.output
