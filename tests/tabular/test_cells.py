from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from casework.tabular.conventions import Ambiguous
from casework.tabular.dates import Dates
from casework.tabular.numbers import Numbers


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31", "20240131", "2024/1/31", "31.01.2024", "1/31/2024", "31-Jan-24"),
        *("January 31st, 2024", "Wed, 31 Jan 2024", "2024-01-31 00:00:00", "1/31/2024 12:00 AM"),
    ],
)
def test_a_date_may_be_spelled_in_many_ways(text):
    assert Dates(None, None).day(text) == date(2024, 1, 31)


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31T13:05:00Z", "2024-01-31 14:05", "31.01.2024 14:05:00,000"),
        *("1/31/2024 2:05 PM", "Wed, 31 Jan 2024 13:05:00 GMT", "31/01/2024 08:05 -0500"),
    ],
)
def test_a_time_goes_by_its_own_offset_and_else_by_the_zone(text):
    assert Dates(None, "Europe/Berlin").instant(text) == datetime(2024, 1, 31, 13, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        *("45322", "1706706300", "January 2024", "31 Jan", "30/02/2024", "2024-01-31 25:00", ""),
        *("2024-01-31 14:05 CST", "2024-10-27 02:30", "2024-03-31 02:30", "0001-01-01"),
    ],
)
def test_a_time_that_would_need_a_guess_is_refused(text):
    with pytest.raises(ValueError, match=r"is not a date|clocks changed|outside the years"):
        Dates(None, "Europe/Berlin").instant(text)


def test_the_order_of_a_date_is_settled_by_an_option_or_by_all_other_dates():
    assert Dates("mdy", None).day("01/02/24") == date(2024, 1, 2)
    dates = Dates(None, None)
    dates.observe("13/02/2024")
    assert dates.day("01/02/2024") == date(2024, 2, 1)
    dates.observe("02/13/2024")
    with pytest.raises(Ambiguous, match="2024-02-01 or 2024-01-02"):
        dates.day("01/02/2024")


@pytest.mark.parametrize(
    "text",
    [
        *("-1234.50", "-1234,5", "-1,234.50", "-1.234,50", "-1\u00a0234,50", "-1'234.50"),
        *("(1,234.50)", "1234.50-", "\u22121234.5", "-$1,234.50", "-1.234,50 €", "-1.2345E+03"),
    ],
)
def test_a_number_may_be_spelled_in_many_ways(text):
    assert Numbers(None).read("amount", text) == Decimal("-1234.5")


@pytest.mark.parametrize("text", ["1,2,3", "12%", "NaN", "-", "1e9999", "1 2", "--1"])
def test_what_is_no_number_is_refused(text):
    with pytest.raises(ValueError, match="is not a number"):
        Numbers(None).read("amount", text)


def test_the_decimal_mark_is_settled_by_an_option_or_by_all_other_numbers():
    assert Numbers("point").read("amount", "1,234") == 1234
    numbers = Numbers(None)
    with pytest.raises(Ambiguous, match="--decimal"):
        numbers.read("amount", "1,234")
    numbers.observe("amount", "0,5")
    assert numbers.read("amount", "1,234") == Decimal("1.234")


def test_a_column_of_two_currencies_is_refused():
    numbers = Numbers(None)
    for text in ("$1", "€1"):
        numbers.observe("amount", text)
    with pytest.raises(ValueError, match="mixes the currencies"):
        numbers.read("amount", "$1")
