from dataclasses import dataclass
from decimal import Decimal

import pytest

from casework import Invalid

A = {"id": "A", "amount": Decimal("10.50"), "fee": Decimal("2.50")}
B = {"id": "B", "amount": Decimal(3), "fee": Decimal(1)}


@pytest.mark.parametrize(
    "header",
    [
        *("Fee (EUR)", "Fee[€]", "FEE in EUR", "fee_usd", "Fee €", "Fee/CHF", "Fee (in US$)"),
        *("Fee:", "FeeEUR", "EUR Fee", "€ Fee", "Fee (EUR) (optional)"),
    ],
)
def test_a_column_is_found_under_its_unit(items, header):
    assert items(f"ID;Amount (EUR);{header}\nA;10.50;2.50\n")[0].input == A


@pytest.mark.parametrize(
    "header",
    [
        *("Fee (cents)", "Fee %", "fee_cents", "Fee (kEUR)", "Fee (old)", "Fee EUR;Fee (USD)"),
        *("feeCents", "Fee EUR (net)", "Fee (old) (EUR)", "% Fee", "Pen fee"),
    ],
)
def test_a_remark_that_may_change_the_meaning_is_not_passed_over(items, header):
    with pytest.raises(Invalid, match=r"row 1: it is not clear that .* holds 'fee'"):
        items(f"id;amount;{header}\nA;10.50;250\n")


@pytest.mark.parametrize(
    "header", ["Fees", "FEES (EUR)", "Fée", "Feee", "Fee amount", "Service fees", "serviceFee"]
)
def test_a_column_that_nearly_names_a_field_does_not_leave_it_at_its_default(items, header):
    with pytest.raises(Invalid, match=r"row 1: 'fee' has no column .* rename it 'fee'"):
        items(f"id;amount;{header}\nA;10.50;2.50\n")
    assert "fee" not in items(f"id;amount;{header};fee\nA;10.50;2.50;\n")[0].input


def test_only_an_unused_column_of_a_like_name_is_a_near_miss(items):
    @dataclass
    class Order:
        id: str
        fees: int
        fee: int = 0
        tax: int = 0
        name: str = ""
        currency: str = "EUR"
        line_2: str = ""

    text = "id,fees,Coffee,Bank name,Line 1,{}\nA,1,2,x,y,z\n"
    assert items(text.format("Country"), Order)[0].input["fees"] == 1
    for header in ("Taxes", "Currancy", "Currencies"):
        with pytest.raises(Invalid, match=f"{header!r} may be meant"):
            items(text.format(header), Order)


def test_a_column_belongs_to_the_field_of_its_whole_name(items):
    @dataclass
    class Priced:
        id: str
        fee_eur: int
        fee: int = 0

    for header in ("Fee (EUR)", "Fee EUR (optional)"):
        assert items(f"id,{header}\nA,2\n", Priced)[0].input == {"id": "A", "fee_eur": 2}
    assert items("id,amount,Fee (USD),Fee\nA,1,9,2\n")[0].input["fee"] == 2


@pytest.mark.parametrize(
    "text",
    [
        "A,10.50,2.50\nB,3,1\n",
        "A;10,50;2,50\r\n\r\nB;3,00;1,00;",
        '\ufeff"A"\t10,50\t2,50\nB\t3\t1\n',
        "sep=;\nA;10,50;2,50\nB;3;1\n",
        "ID,Amount,Fee\nA,10.50,2.50\nB,3,1\n",
    ],
)
def test_a_file_with_no_header_is_read_by_the_columns_that_are_given(items, text):
    assert [item.input for item in items(text, columns="id, amount, fee")] == [A, B]


@pytest.mark.parametrize("text", ["A,x|y;z,10.50,2.50\n", "A;x,y;10,50;2,50\n"])
@pytest.mark.parametrize("columns", ["id,,amount,fee", "id;;amount;fee"])
def test_the_number_of_columns_tells_the_delimiter_from_a_cell_s_marks(items, text, columns):
    assert items(text, columns=columns)[0].input == A


def test_a_blank_name_passes_a_column_over(items, workbook):
    assert items('A,"x;y",10.50,2.50\n', columns="id,,amount,fee")[0].input == A
    workbook(["A", "x", 10.5, 2.5], ["B", None, 3, 1])
    assert [item.input for item in items(columns=["id", "", "amount", "fee"])] == [A, B]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("A;x;1,50\n", "id,amount", "row 1: it has 3 cells, and --columns names 2"),
        ("A,1\n", "id,fee,amount", "row 1: it has 2 cells, and --columns names 3"),
        ("A,1\n", "id,fee", "in --columns, there is no column 'amount'"),
        ("amount,id\n1,2\n", "id,amount", "row 1: it looks like a header"),
        ("June\n\nA,1\n", "id,amount", "row 1: it looks like a title"),
        ("June,\n,\nA,1\n", "id,amount", "row 1: it looks like a title"),
        ("\n", "id,amount", "is empty"),
    ],
)
def test_columns_that_do_not_fit_the_file_are_refused(items, text, columns, message):
    with pytest.raises(Invalid, match=message):
        items(text, columns=columns)
