"""Whatever users store is printed as text, or as valid JSON."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from support import reaches

HOSTILE = "[/bold][red]:smile:\x1b[2J\x9b\r\n\t\u202e"
SPELLED = r"[/bold][red]:smile:\x1b[2J\x9b\r\n\t\u202e"

PRINTED = [
    (Decimal("19.90"), "19.90"),
    (b"\xff\xfe\0", "//4A"),
    (float("nan"), "NaN"),
    (float("-inf"), "-Infinity"),
    (datetime(2030, 1, 7, 9, tzinfo=UTC), "2030-01-07T09:00:00+00:00"),
    (date(2030, 1, 7), "2030-01-07"),
    (timedelta(days=1, microseconds=1), "P1DT0.000001S"),
    (UUID(int=0), "00000000-0000-0000-0000-000000000000"),
    ({"b", "a"}, ["a", "b"]),
    (("\ud800\0",), ["\ud800\0"]),
    (10**30, 10**30),
    (16**5000, "0x1" + "0" * 5000),
    ({1: "a", (1, 2): "b", None: "c"}, {"1": "a", "[1, 2]": "b", "null": "c"}),
    ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
]


async def test_every_storable_value_is_valid_json(cli, shop, worker):
    deep = []
    for _ in range(195):
        deep = [deep]
    run = await shop.start("echo", [deep, *(value for value, _ in PRINTED)])
    await run.result()
    shown = (await cli("runs", "show", run.id, "--json")).json
    assert shown["result"] == [deep, *(printed for _, printed in PRINTED)]
    assert '"\\ud800\\u0000"' in (await cli("runs", "show", run.id)).text


async def test_a_model_is_printed_by_its_fields_and_keeps_its_secrets(cli, worker):
    given = '{"plan": 2, "token": "hunter2"}'
    done = await cli("start", "shop:app", "enrol", "--input", given, "--wait")
    assert done.json == {"plan": 2, "token": "**********"}


async def test_numbers_arrive_with_the_digits_that_were_typed(cli, shop, worker):
    typed = f"[1.5, 2.0, 1e3, 0.1, 19.90, 0.1234567890123456789, 1e999, 1{'0' * 5000}]"
    run = (await cli("start", "shop:app", "echo", "--input", typed, "--json")).json
    *fractions, huge = await shop.runs.result(run["id"])
    exact = map(Decimal, ["19.90", "0.1234567890123456789", "1e999"])
    assert repr(fractions) == repr([1.5, 2.0, 1000.0, 0.1, *exact])
    assert huge == 10**5000


@pytest.mark.parametrize("terminal", [False, True])
async def test_hostile_text_is_printed_as_text(cli, shop, worker, terminal):
    doubted = await shop.start("settle", HOSTILE, key=HOSTILE, label=HOSTILE, by=HOSTILE)
    await reaches(shop, doubted, "needs_repair")
    failed = await reaches(shop, await shop.start("fail", HOSTILE), "failed")
    await shop.events.send(HOSTILE, {HOSTILE: HOSTILE}, id=HOSTILE, source=HOSTILE, keep_for=0)
    for arguments in [
        ("runs", "list"),
        ("runs", "pause", doubted.id, "--by", HOSTILE, "--reason", HOSTILE),
        ("runs", "show", doubted.id),
        ("runs", "show", failed.id),
        ("runs", "show", HOSTILE),
        ("events", "dead"),
    ]:
        done = await cli(*arguments, terminal=terminal)
        printed = done.out + done.err
        assert printed.replace("\n", "").replace("\t", "").isprintable(), arguments
        assert SPELLED in "".join(printed.split()), arguments


async def test_hostile_text_adds_no_row_or_column_and_is_exact_in_json(cli, shop):
    await shop.start("listen", key=HOSTILE, label=HOSTILE)
    (row,) = (await cli("runs", "list")).rows
    assert row[4:6] == [SPELLED, SPELLED]
    assert (await cli("runs", "list", "--json")).json["items"][0]["key"] == HOSTILE


@pytest.mark.slow
async def test_letters_that_the_output_cannot_encode_are_spelled_out(casework, shell):
    assert (await casework("start", "shop:app", "listen", "--key", "Zoë")).text
    assert (await shell("PYTHONIOENCODING=ascii casework runs list")).rows[0][4] == r"Zo\xeb"
