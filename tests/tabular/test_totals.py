import random

import pytest

from casework import Invalid

ROWS = "id;amount;fee\nA;1,50;0\nB;2,75;0\nC;10,20;1\nD;7,00;0\n"


def keys(items):
    return "".join(item.key or "?" for item in items)


@pytest.mark.parametrize("annotation", [{}, {"annotation": dict}, {"annotation": str}])
@pytest.mark.parametrize(
    "last",
    [
        *("Summe;21,45;1", "Total (EUR);99,00;", "GRAND TOTAL:;;", "Итого;5;", "合計;5;"),
        *("Total June 2024;5;", ";Gesamt;", ";21,45;1", "4 rows;21,45;", "June;21,46;"),
        *("Totalbetrag;99,00;", "Rechnungssumme;99,00;"),
    ],
)
def test_a_last_row_of_totals_is_refused_until_it_is_skipped_or_kept(items, last, annotation):
    with pytest.raises(Invalid, match=r"row 6: .*totals.*--skip-totals.*--keep-totals"):
        items(ROWS + last, **annotation)
    assert keys(items(totals="skip", **annotation)) == "ABCD"
    assert len(items(totals="keep", **annotation)) == 5


@pytest.mark.parametrize(
    "text",
    [
        "id,amount\nA,5\nB,5\nC,10\n",
        "id,amount\nA,1\nB,1\nC,1\nD,3\nE,4\n",
        "id,amount\nA,0\nB,0\nC,0\nD,0\n",
        "id,amount,fee\nA,7,0\nB,8,0\nC,9,2\nD,5,2\n",
        "id,amount,page\nA,7,1\nB,8,1\nC,9,1\nD,5,3\n",
        "id,amount\nTotal Energies,7\nSUM-1,8\nTOTAL-002,9\n",
        "name,id,amount\nAnn,A,5\nSoma,B,5\nTotal Energies,C,9\n",
        "id,amount\nA,0.01\nB,0.01\nC,0.01\nD,0.02\n",
        "id,amount\nA1,100\nA2,200\nA3,300\nA4,600\nA5,50\n",
        "id,amount\nA1,19.99\nA2,39.98\nA3,59.97\nA4,119.94\nA5,19.99\n",
        "id,amount,note\nA1,5,x\nA2,5,y\nA3,5,z\nA4,15,\nA5,5,\n",
        "id,amount\nA1,12.34\nA2,-12.34\nA3,19.99\nA4,19.99\nA5,7\n",
        "id,amount\nA1,5\nA2,5\nBonus,10\nA3,7\n",
        "id,amount\nA1,32.70\nA2,12.11\nA3,-12.11\nA4,32.70\nA5,5\n",
        "id,amount\nA1,600\nA2,100\nA3,200\nA4,300\n",
    ],
)
def test_ordinary_rows_are_not_taken_for_totals(items, text):
    assert len(items(text)) == len(items(totals="skip")) == text.count("\n") - 1


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ("A,12.34,\nB,56.78,\nC,9.01,\nNorth,78.13,\nD,5,", "ABCD"),
        ("A,12.34,\nB,56.78,\nC,9.01,\nNorth,78.14,\nD,5,", "ABCD"),
        ("A,12,x\nB,7,y\nC,9,z\nNorth,28,\nD,5,x", "ABCD"),
        ("1,100,\n2,200,\n3,300,\nNorth,600,\n4,50,\nSouth,50,\n5,70,\nAll,720,", "12345"),
        ("A,12.34,\nB,56.78,\nC,9.01,\nNet,78.13,\nVAT,14.84,\nGross,92.97,\nD,5,", "ABCVATD"),
    ],
)
def test_a_total_among_the_items_is_refused_where_it_cannot_well_be_chance(items, rows, kept):
    with pytest.raises(Invalid, match=r"row 5: .*its amount is the sum"):
        items(f"id,amount,name\n{rows}\n")
    assert keys(items(totals="skip")) == kept


@pytest.mark.parametrize(
    "rows",
    [
        "1,12.10,x\n2,33.33,x\nNorth,45.43,\n3,1.11,x\n4,2.70,x\n5,30.01,x\nSouth,33.82,",
        "1,12.10,x\n2,33.33,x\n3,32.70,x\nUnit 1,78.13,\n4,5,x\nUnit 2,5,\n5,7,x",
        "1,12.10,\n2,33.33,\n3,32.70,\nUnit 1,78.13,\n4,5.10,\n5,7.27,\nUnit 2,12.37,",
        "June,90.49,\n1,12.10,x\n2,33.33,x\n3,32.70,x\n4,5.10,x\n5,7.26,x",
        "Total June,1500,\n1,100,x\n2,200,x\n3,300,x\n4,400,x\n5,500,x",
    ],
)
def test_the_total_of_a_small_group_or_above_its_rows_is_no_item(items, rows):
    with pytest.raises(Invalid, match="its amount is the sum of the rows"):
        items(f"id,amount,name\n{rows}\n")
    assert keys(items(totals="skip")) == "12345"


def test_no_sum_by_chance_among_ordinary_amounts_refuses_a_file(items):
    chance = random.Random(1)
    for amounts in (range(1, 10), range(50, 1000, 50), [19.99, 39.98, 59.97, 119.94]):
        for _ in range(20):
            first = chance.choices(amounts, k=3)
            row = [*first, round(sum(first), 2), *chance.choices(amounts, k=3), 0.07]
            text = "".join(f"A{n},{amount}\n" for n, amount in enumerate(row))
            assert len(items(f"id,amount\n{text}")) == len(row)


def test_a_footer_does_not_hide_the_totals_above_it(items):
    with pytest.raises(Invalid, match=r"row 7: .*its amount is the sum"):
        items(ROWS + "\nJune;21,45\n\nExported on 1 July\n")


@pytest.mark.parametrize("rows", ["A,1\nB,2\nC,3\nD,6", "A,5\nB,2\nC,3\nTotal Energies,2"])
def test_skipping_a_total_keeps_every_row_that_it_counts(items, rows):
    assert len(items(f"id,amount\n{rows}\nTotal,12\n", totals="skip")) == 4


@pytest.mark.parametrize("last", ["Total,2 rows,99", "Total June,2 rows,12"])
def test_a_label_is_seen_in_the_first_column_beside_a_key(items, last):
    with pytest.raises(Invalid, match=r"row 4: .*labelled 'Total"):
        items(f"name,id,amount\nAnn,A,5\nBob,B,7\n{last}\n")


def test_subtotals_are_totals_too(items):
    text = "id,amount\nA,1\nB,2\nAcme Total,3\nC,4\nSubtotal,4\nD,9\nAll,16\n"
    with pytest.raises(Invalid, match=r"row 4: .*'Acme Total'"):
        items(text)
    assert keys(items(totals="skip")) == "ABCD"


@pytest.mark.parametrize("tax", ["VAT,1.20\nGross,7.20", "VAT,1.20\nRebate,-2\nDue,5.20"])
def test_a_net_and_a_gross_amount_are_totals_whatever_their_labels(items, tax):
    text = f"id,amount\nA,1\nB,2\nC,3\nNet,6\n{tax}\n"
    with pytest.raises(Invalid, match=r"row 5: .*its amount is the sum"):
        items(text)
    assert keys(items(totals="skip")) in ("ABCVAT", "ABCVATRebate")
    assert len(items(text + "D,50\n")) == text.count("\n")


def test_a_workbook_has_its_totals_refused_too(items, workbook):
    workbook(["id", "amount"], ["A", 0.1], ["B", 0.2], ["C", 4], ["", ("=SUM(B2:B4)", None, 4.3)])
    with pytest.raises(Invalid, match=r"row 5: .*totals"):
        items()
    assert keys(items(totals="skip")) == "ABC"
