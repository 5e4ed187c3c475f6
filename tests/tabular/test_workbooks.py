import re
import zipfile
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from casework import Invalid
from casework.tabular import workbooks

HEADER, MONEY = ["id", "amount"], "#,##0.00\\ [$€-407]"


def rewrite(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, re.sub(pattern, replacement, content))


@dataclass
class Booking:
    id: str
    amount: Decimal
    due: date
    at: datetime
    note: str = ""


@pytest.mark.parametrize("epoch", [{}, {"date_1904": True}])
def test_a_workbook_gives_what_its_csv_gives(items, workbook, epoch):
    day, moment = (date(2024, 2, 1), "m/d/yy"), (datetime(2024, 2, 1, 9, 30), "d/m/yy h:mm")
    workbook(
        ["Bookings, June"],
        [],
        ["ID", "Amount (EUR)", "Due", "At", "Note"],
        [(42, "00000"), (1234.5, MONEY), day, moment, " two\r\nlines "],
        [(7, '"INV-"000'), 1.234, "13.02.2024", day, True],
        [8, "1.234,50", day, day],
        options=epoch,
    )
    read = items(None, Booking)
    at = datetime(2024, 2, 1, 9, 30, tzinfo=UTC)
    assert Booking(**read[0].input) == Booking(
        "00042", Decimal("1234.50"), date(2024, 2, 1), at, "two\nlines"
    )
    saved = items(
        "Bookings, June\n\nID;Amount (EUR);Due;At;Note\n"
        '00042;1.234,50 €;01.02.2024;01.02.2024 09:30;"two\nlines"\n'
        "INV-007;1,234;13.02.2024;01.02.2024;TRUE\n8;1.234,50;01.02.2024;01.02.2024\n",
        Booking,
    )
    assert repr(read) == repr(saved)


@pytest.mark.parametrize(
    ("cell", "amount"),
    [
        (19.99, "19.99"),
        (("=0.1+0.2", None, 0.1 + 0.2), "0.3"),
        (("=100.1-100", MONEY, 100.1 - 100), "0.10"),
        ((-12, "#,##0.00;[Red](#,##0.00)"), "-12.00"),
        ((9_999_999_999_999.99, MONEY), "9999999999999.99"),
        ((0.195, "0.0%"), "0.195"),
        (1e-7, "1E-7"),
    ],
)
def test_money_is_the_decimal_that_was_typed(items, workbook, cell, amount):
    workbook(HEADER, ["A", cell])
    assert str(items()[0].input["amount"]) == amount


@pytest.mark.parametrize(
    ("row", "flaw"),
    [
        (["B", ("=19.99*1.19", MONEY, 23.7881)], "shows 23.79 and holds 23.7881"),
        (["B", 1, "=B2*2"], "fee: its formula has not been calculated"),
        (["B", 1, ("=B2*2", None, "")], "fee: its formula has not been calculated"),
        (["B", 1, ("=1/0", None, "#DIV/0!")], "fee: the cell shows the error #DIV/0!"),
        ([4111111111111111, 1], "id: a spreadsheet keeps only 15 digits"),
        (["B", (date(2024, 1, 5), "d.m")], "'2024-01-05' is not a number"),
    ],
)
def test_a_cell_that_has_lost_its_value_spoils_its_row_alone(items, workbook, row, flaw):
    workbook([*HEADER, "fee", "unused"], ["A", 5, None, ("=NA()", None, "#N/A")], row)
    good, bad = items()
    assert (good.flaw, good.input["amount"]) == (None, 5)
    assert flaw in bad.flaw


def test_a_calculated_formula_may_give_zero_or_a_blank(items, workbook, path):
    workbook([*HEADER, "fee"], ["A", "=1-1", ('=""', None, "blank")])
    rewrite(path, rb' fullCalcOnLoad="1"|blank', b"")
    assert items()[0].input == {"id": "A", "amount": 0}


def test_currencies_that_only_the_formats_show_are_not_mixed(items, workbook):
    workbook(HEADER, ["A", (1, MONEY)], ["B", (1, "[$USD]\\ 0.00")])
    assert all("mixes the currencies" in item.flaw for item in items())


def test_one_of_several_sheets_must_be_named(items, workbook):
    june, july = [HEADER, ["A", 1]], [HEADER, ["B", 2]]
    workbook(Empty=[], Notes=[["Pay by Friday"]], June=june, Lists=july, hidden=["Lists"])
    assert [item.key for item in items()] == ["A"]
    workbook(June=june, Continued=july[1:])
    with pytest.raises(Invalid, match="several sheets"):
        items()
    workbook(June=june, July=july)
    with pytest.raises(Invalid, match="several sheets: give --sheet with one of 'June', 'July'"):
        items()
    with pytest.raises(Invalid, match="no sheet 'May'"):
        items(sheet="May")
    assert [item.key for item in items(sheet="july")] == ["B"]
    with pytest.raises(Invalid, match="drop --sheet"):
        items("id,amount\n", sheet="June")


def test_rows_past_the_size_that_a_sheet_states_are_read(items, workbook, path):
    workbook(HEADER, ["A", 1], ["B", 2])
    rewrite(path, b'ref="A1:B3"', b'ref="A1:B2"')
    assert [item.key for item in items()] == ["A", "B"]


def test_a_small_file_cannot_unfold_without_limit(items, workbook, path, monkeypatch):
    workbook(HEADER, ["A", 1])
    rewrite(path, b'<row r="2"', b'<row r="2000000000"')
    monkeypatch.setattr(workbooks, "MAX_ROWS", 1000)
    with pytest.raises(Invalid, match="limit of 1,000 rows"):
        items()
    rewrite(path, b"<sheetData>", b"<sheetData>" + b" " * 100_000)
    monkeypatch.setattr(workbooks, "MAX_UNZIPPED_BYTES", 100_000)
    with pytest.raises(Invalid, match="limit of 100,000 bytes unzipped"):
        items()


def test_a_file_that_is_no_sound_workbook_says_so(items, workbook, path):
    workbook(HEADER, ["A", 1])
    rewrite(path, b"<sst ", b'<!DOCTYPE sst [<!ENTITY a "b">]><sst ')
    for content in (path.read_bytes(), path.read_bytes()[:500], b"\xd0\xcf\x11\xe0"):
        path.write_bytes(content)
        with pytest.raises(Invalid, match=r"save it (again )?as \.xlsx"):
            items()
