import pytest


@pytest.fixture
async def case(app):
    return (await app.cases.open("claim")).case.id


async def test_a_deadline_in_working_days_follows_the_calendar(cli, case):
    # Epiphany is a holiday in Bavaria, and not in all of Germany.
    added = await cli(
        *("deadlines", "add", case, "answer", "--working-days", "1"),
        *("--since", "2025-01-03T09:00Z", "--tz", "Europe/Berlin", "--country", "de-by"),
        *("--closing-hour", "17"),
    )
    assert added.rows == [["answer", "pending", "2025-01-07T16:00:00Z"]]


async def test_a_missed_deadline_is_swept_listed_and_acknowledged(cli, case):
    assert (await cli("deadlines", "add", case, "late", "--due", "2020-01-01 12:00+01:00")).text
    assert (await cli("deadlines", "due")).rows[0][:3] == [case, "late", "pending"]
    assert (await cli("deadlines", "sweep")).text == "0 warned, 1 breached\n"
    assert (await cli("deadlines", "breached")).rows[0][1] == "late"
    acknowledge = ("deadlines", "acknowledge", case, "late", "--by", "ann", "--note", "ill")
    assert (await cli(*acknowledge)).text == "acknowledged\n"
    assert (await cli(*acknowledge)).text == "already_acknowledged\n"
    assert (await cli("deadlines", "list", case)).rows[0][-1] == "ann"
    assert "late acknowledged by ann\till" in (await cli("cases", "show", case)).text


async def test_a_deadline_ahead_is_met_or_cancelled(cli, case):
    for verb, state in (("meet", "met"), ("cancel", "cancelled")):
        assert (await cli("deadlines", "add", case, verb, "--due", "3d", "--warn-at", "1d")).text
        assert (await cli("deadlines", "due")).rows == []
        assert (await cli("deadlines", "due", "--at", "2d")).rows[0][1] == verb
        assert (await cli("deadlines", verb, case, verb)).rows[0][1] == state


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("", "either --due or --working-days"),
        ("--due 1d --working-days 1", "either --due or --working-days"),
        ("--due 2030-01-31", "needs a time and its zone"),
        ("--due 20300131", "needs a time and its zone"),
        ("--due 31.01.2030", "not an instant"),
        ("--due 1d --country DE", "need --working-days"),
        ("--working-days 2", "needs --tz"),
    ],
)
async def test_an_unclear_due_instant_is_refused(casework, sqlite_db, options, said):
    assert (await casework("cases", "open", "claim", "--db", sqlite_db)).text
    refusal = await casework("deadlines", "add", "c", "n", *options.split(), "--db", sqlite_db)
    assert said in refusal.error
