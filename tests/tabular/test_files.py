import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from casework import Invalid
from casework.codec import Shape
from casework.tabular.dates import Dates
from casework.tabular.items import CsvItems, is_json_lines, json_items
from casework.tabular.numbers import Numbers
from casework.tabular.text import TextFile

CLEAN = "invoice,amount,due_date,note\n00042,1234.50,2024-02-01,Müller\n7,3.00,2024-02-13,\n"


@dataclass
class Invoice:
    invoice: str
    amount: Decimal
    due_date: date
    note: str | None = None


@pytest.fixture
def file(tmp_path):
    def save(content, encoding="utf-8"):
        path = tmp_path / "june.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return TextFile(path, encoding)

    return save


def read(file, annotation=Invoice):
    schema = Shape(annotation).json_schema()
    return list(CsvItems(file, "invoice", schema, Dates(None, None), Numbers(None)))


def fields_of(item):
    return Invoice(**{name: item.input[name] for name in item.input if "original" not in name})


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "no-break spaces": CLEAN.replace("00042", "00042\u00a0"),
    "full-width digits": CLEAN.replace("3.00", "\uff13\uff0e\uff10"),
    "tabs": CLEAN.replace(",", "\t"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Invoice,,,\nInvoice, June 2024\n\n" + CLEAN,
    "header": CLEAN.replace("invoice,amount,due_date", " INVOICE ,Amount,Due  Date"),
    "spaces": CLEAN.replace(",", ", "),
    "space after a quote": CLEAN.replace("Müller", '"Müller" ').replace("7,", '"7"\u00a0 ,'),
    "unused columns of one name": CLEAN.replace("note", "note,Original,original"),
    "units": CLEAN.replace("amount,due_date,note", "Amount (EUR),Due date [yyyy-mm-dd],Note*"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "short row": CLEAN.replace(",\n", "\n"),
    "header again": CLEAN + CLEAN.splitlines()[0],
    "German": "invoice;amount;due_date;note\n00042;1.234,50;01.02.2024;Müller\n7;3,00;13.02.2024;",
    "American": 'invoice,amount,due_date,note\n00042,"$1,234.50",2/1/2024,Müller\n7,$3,2/13/2024,',
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_inputs(file, how):
    assert [(item.key, fields_of(item)) for item in read(file(SAVED[how]))] == [
        ("00042", Invoice("00042", Decimal("1234.50"), date(2024, 2, 1), "Müller")),
        ("7", Invoice("7", Decimal(3), date(2024, 2, 13))),
    ]


def test_cells_stay_text_without_an_annotation_and_a_lone_input_is_the_key(file):
    saved = file('Invoice,Net Amount\r\n00042,"1,5\r\n2"\r\n')
    assert read(saved, dict)[0].input == {"invoice": "00042", "net_amount": "1,5\n2"}
    assert read(saved, str)[0].input == "00042"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(file, encoding):
    with pytest.raises(Invalid, match=r"row \d: it is not utf-8 text.*--encoding"):
        read(file(CLEAN.encode(encoding)))
    assert read(file(CLEAN.encode(encoding), encoding)) == read(file(CLEAN))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is it empty"),
        ("June\n" + CLEAN.replace("invoice", "no"), "row 2: there is no column 'invoice'.*--key"),
        (CLEAN.replace("amount", "net"), "row 1: there is no column 'amount'"),
        (CLEAN.replace("note", "Amount"), "row 1: 2 columns are named 'amount'"),
        (CLEAN.replace("Müller", '"Müller'), "row 2: a quotation mark"),
        (CLEAN.replace("Müller", '"Mül" ler'), "row 2: a quotation mark"),
        (CLEAN.replace("note", "note,Note"), "row 1: 2 columns are named 'note'"),
        (CLEAN.partition("\n")[2], "no column 'invoice'.*--columns"),
        (CLEAN.replace("2024-02-13", "03/02/2024"), "row 3: in due_date.*--dates"),
        ("invoice,amount,due_date\n1,1.234,2024-02-01", "row 2: in amount.*--decimal"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_row_and_the_remedy(file, content, message):
    with pytest.raises(Invalid, match=message):
        read(file(content))


@pytest.mark.parametrize(
    ("row", "flaw"),
    [
        ("8,1,5,2024-02-01,a", "5 cells"),
        ("1.23457E+11,1,2024-02-01,", "rounded the key"),
    ],
)
def test_a_row_that_is_no_item_spoils_no_other(file, row, flaw):
    *good, bad = read(file(CLEAN + row))
    assert good == read(file(CLEAN))
    assert (bad.row, bad.key) == (4, None)
    assert flaw in bad.flaw


def test_quotes_and_spaces_inside_a_cell_are_kept(file):
    [item] = read(file('invoice,note\n1,"a ""b"" ,c"" \n d" \n'), dict)
    assert item.input["note"] == 'a "b" ,c" \n d'


def test_an_input_that_may_use_any_column_needs_distinct_names(file):
    with pytest.raises(Invalid, match="2 columns are named 'fee'"):
        read(file("invoice,fee,Fee\n1,2,3\n"), dict)


def test_each_json_line_stands_alone(file):
    saved = file('\ufeff{"id": "007"}\r\n\r\n{"id":\n[]\n{"id": null}\n{"id": 8}')
    items = [(item.row, item.key) for item in json_items(saved, "id", json.loads)]
    assert items == [(1, "007"), (3, None), (4, None), (5, None), (6, "8")]


@pytest.mark.parametrize(
    ("content", "message"), [("\n", "is empty"), ('[\n{"id": 1},\n{"id": 2}\n]', "JSON array")]
)
def test_a_failed_export_or_an_array_is_not_taken_for_json_lines(file, content, message):
    with pytest.raises(Invalid, match=message):
        is_json_lines(file(content))
