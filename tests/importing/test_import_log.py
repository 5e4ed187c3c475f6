import asyncio
import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
import xlsxwriter

from casework import App, Invalid, LogTotals
from casework.cli import main

from support.races import as_a_race

HEADER = "case:concept:name,concept:name,time:timestamp,org:resource,due,end,channel\n"
LOG = HEADER + (
    "late,checked,2024-01-15T09:00Z,bob,2024-02-01T00:00Z,2024-02-02T00:00Z,post\n"
    "007,received,2024-01-03T09:00Z,,2024-02-01T00:00Z,,web\n"
    "late,received,2024-01-02T09:00Z,ann,2024-02-01T00:00Z,2024-02-02T00:00Z,post\n"
    "late,received,2024-01-02T09:00Z,ann,2024-02-01T00:00Z,2024-02-02T00:00Z,post\n"
    "timely,received,2024-01-04T09:00Z,ann,2024-02-01T00:00Z,2024-02-01T00:00Z,web\n"
)
TOTALS = LogTotals(cases=3, events=5, breached=1, open=1)
COLUMNS = {"deadline": "due", "closed": "end"}


@pytest.fixture
def load(app, tmp_path):
    def load(text, **options):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return app.cases.import_log(tmp_path / "log.csv", **COLUMNS | options)

    return load


async def by_name(app):
    return {case.keys[0][1]: case for case in await app.cases.list() if case.keys}


async def everything(app):
    return [await app.cases.export(case.id) for case in await app.cases.list(order="id")]


async def test_a_case_gets_its_history_deadline_and_closing(app, load):
    assert await load(LOG) == TOTALS
    cases = await by_name(app)
    assert {
        name: (case.status, *(each.state for each in await app.deadlines.list(case.id)))
        for name, case in cases.items()
    } == {"late": ("closed", "breached"), "timely": ("closed", "met"), "007": ("open", "pending")}
    assert cases["late"].opened_at == datetime(2024, 1, 2, 9, tzinfo=UTC)
    history = await app.cases.history(cases["late"].id)
    assert [(event.activity, event.actor) for event in history] == [
        *[("received", "ann")] * 2,
        ("checked", "bob"),
    ]
    assert history[0].attributes == {"channel": "post"}


async def test_importing_again_brings_no_erased_case_back(app, load, tmp_path):
    await load(LOG)
    for name in ("late", "007"):  # one closed and one open
        await app.cases.erase((await by_name(app))[name].id)
    grown = LOG + "007,checked,2999-01-01T09:00Z,,2024-02-01T00:00Z,,web\n"
    assert await load(grown) == LogTotals(cases=1, events=1, breached=0, open=0, erased=2)
    assert list(await by_name(app)) == ["timely"]
    await app.db.backup(tmp_path / "backup.db")
    async with App(tmp_path / "backup.db") as restored:
        assert (await restored.cases.import_log(tmp_path / "log.csv")).erased == 2
    assert await load(LOG, kind="permit") == TOTALS

    # A case that begins after the erasure only shares the name, and gets none of the old rows.
    assert (await load(HEADER + "late,received,2999-01-01T09:00Z,,,,web\n")).events == 1
    assert (await load(LOG)).erased == 2


async def test_an_erased_case_keeps_out_its_log_unless_another_case_has_that(app, load):
    await load(LOG)
    for name in ("late", "new"):
        await app.cases.open("case", {"case": name}, subject="ada")
    await app.erase_subject("ada")
    totals = await load(LOG + "new,received,2024-01-03T09:00Z,,,,web\n")
    assert totals == replace(TOTALS, erased=1)


async def test_importing_again_adds_nothing_even_as_a_spreadsheet_saved_it(app, load):
    await load(LOG)
    before = await everything(app)
    messy = LOG.replace(HEADER, "Permits\n\n" + HEADER.upper()).replace(",", ";")
    for day in ("02", "03", "04", "15"):
        messy = messy.replace(f"2024-01-{day}T09:00Z", f"{day}.01.2024 10:00")
    assert await load(LOG) == TOTALS
    assert await load("\ufeff" + messy.replace("\n", "\r\n"), tz="Europe/Berlin") == TOTALS
    assert await everything(app) == before


async def test_a_grown_log_adds_what_is_new(load):
    await load(LOG)
    grown = LOG + "007,refused,2024-03-01T09:00Z,,,2024-03-01T09:00Z,\nlate,filed,2024-04-01T09:00Z"
    assert await load(grown) == LogTotals(cases=3, events=7, breached=2, open=0)


@pytest.mark.parametrize("first_without", ["deadline", "closed"])
async def test_a_column_that_was_forgotten_can_be_given_later(load, first_without):
    assert (await load(LOG, **{first_without: None})).breached == 0
    assert await load(LOG) == TOTALS


async def test_what_people_did_since_the_last_import_stands(app, load):
    await load(LOG)
    cases = await by_name(app)
    await app.cases.set_status(cases["timely"].id, "open")
    await app.deadlines.cancel(cases["007"].id, "deadline")
    await app.cases.close(cases["007"].id)
    await app.cases.open("case", {"case": "late"})
    before = await everything(app)
    await load(LOG)
    assert await everything(app) == before


async def test_a_log_joins_the_open_case_that_holds_its_key(app, load):
    case = (await app.cases.open("permit", {"permit": "late"})).case
    await app.deadlines.add(case.id, "appeal", datetime(2040, 1, 1, tzinfo=UTC))
    assert await load(LOG, kind="permit") == LogTotals(cases=3, events=5, breached=1, open=2)
    assert len(await app.cases.history(case.id)) == 3


async def test_an_interrupted_import_resumes_in_the_middle_of_a_long_case(load):
    log = HEADER + "long,ping,2024-01-02T09:00Z,,2024-02-01T00:00Z,2024-03-01T00:00Z\n" * 2100

    def interrupt(done, total):
        assert done < total == 2100
        raise InterruptedError

    with pytest.raises(InterruptedError):
        await load(log, progress=interrupt)
    assert await load(log) == LogTotals(cases=1, events=2100, breached=1, open=0)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x,seen,2024-01-02 09:00", "row 7: in time:timestamp.*--tz"),
        ("x,seen,01/02/2024 09:00Z", "row 7: in time:timestamp.*--dates"),
        (",seen,2024-01-02T09:00Z", "row 7: case:concept:name is blank"),
        ("x,seen,", "row 7: in time:timestamp"),
        ("late,seen,2024-01-02T09:00Z,,2025-01-01T00:00Z", "row 7: case 'late' has another due"),
    ],
)
async def test_a_bad_row_is_named_before_anything_is_written(app, load, row, message):
    with pytest.raises(Invalid, match=message):
        await load(LOG + row)
    assert not await app.cases.list()


async def test_the_actor_column_is_needed_only_if_it_is_named(load):
    without = LOG.replace("org:resource", "clerk")
    with pytest.raises(Invalid, match=r"no column 'who'.*--actor"):
        await load(without, actor="who")
    assert await load(without) == TOTALS


@as_a_race
async def test_racing_importers_make_each_case_once(app, db, race, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(LOG)

    def act(app, racer, round_):
        return app.cases.import_log(path, kind=f"log{round_}", **COLUMNS)

    assert await race(db, act, rounds=3) == [[TOTALS] * 8] * 3
    assert len(await app.cases.list()) == 9


@pytest.mark.slow
async def test_a_real_log_gives_its_known_totals_twice(db, public_data, capsys):
    command = ["cases", "import-log", str(public_data / "receipt.csv"), "--db", db, "--json"]
    command += ["--deadline", "case:deadline", "--closed", "case:enddate"]
    for _ in range(2):
        assert await asyncio.to_thread(main, command) == 0
        out, err = capsys.readouterr()
        assert json.loads(out) == vars(LogTotals(cases=1434, events=8577, breached=377, open=105))
        assert err == ""


@pytest.mark.parametrize("last", ["Summe,,,,,,5", ",,,,,,15"])
async def test_a_row_of_totals_refuses_a_log_until_it_is_skipped(app, load, last):
    costs = LOG.replace("post", "3").replace("web", "3")
    with pytest.raises(Invalid, match=r"row 7: .*--skip-totals.*--keep-totals"):
        await load(costs + last)
    assert await by_name(app) == {}
    assert await load(costs + last, totals="skip") == TOTALS


async def test_a_whole_event_is_not_taken_for_totals(load):
    costs = LOG.replace("post", "3").replace("web", "3")
    assert (await load(costs + "007,Total,2024-01-05T09:00Z,,,,15", totals="skip")).events == 6
    assert (await load(costs + "Total,paid,2024-01-05T09:00Z,,,,1", totals="keep")).cases == 4


async def test_attributes_of_one_name_are_numbered(app, load):
    await load(LOG.replace("channel", "channel,Channel").replace("post", "post,fax"))
    [event, *_] = await app.cases.history((await by_name(app))["late"].id)
    assert event.attributes == {"channel_1": "post", "channel_2": "fax"}


async def test_a_workbook_with_no_header_is_the_same_log(app, load, db, tmp_path):
    await load(LOG)
    before, path = await everything(app), tmp_path / "log.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "d/m/yy h:mm"}) as book:
        book.add_worksheet("Notes").write(0, 0, "Permits")
        sheet = book.add_worksheet("Log")
        for number, line in enumerate(LOG.splitlines()[1:]):
            cells = [
                datetime.fromisoformat(cell[:-1]) if cell.endswith("Z") else cell
                for cell in line.split(",")
            ]
            sheet.write_row(number, 0, cells)
        sheet.write(5, 0, "Total")
    options = ["--sheet", "Log", "--columns", HEADER.strip(), "--skip-totals", "--tz", "UTC"]
    command = ["cases", "import-log", str(path), "--db", db, *options]
    assert await asyncio.to_thread(main, command) == 0
    assert await everything(app) == before
