import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time

import pytest

from casework import Calendar, Invalid

BERLIN = "Europe/Berlin"


@pytest.mark.parametrize(
    ("options", "start", "step", "end"),
    [
        ({}, "2030-01-07 09:30+01", 5, "2030-01-14 09:30+01"),
        ({}, "2030-01-11 09:30+01", 1, "2030-01-14 09:30+01"),
        ({}, "2030-01-12 09:30+01", 1, "2030-01-14 09:30+01"),
        ({}, "2030-01-14 09:30+01", -1, "2030-01-11 09:30+01"),
        ({}, "2030-01-12 09:30+01", 0, "2030-01-12 09:30+01"),
        # Thursday in UTC, and already Friday in Berlin.
        ({}, "2030-01-10 23:30+00", 1, "2030-01-14 00:30+01"),
        ({}, "2030-03-29 09:30+01", 1, "2030-04-01 09:30+02"),
        ({}, "2030-10-25 09:30+02", 1, "2030-10-28 09:30+01"),
        # Good Friday and Easter Monday; Corpus Christi, which only some states keep.
        ({"country": "DE"}, "2030-04-18 09:30+02", 1, "2030-04-23 09:30+02"),
        ({"country": "de"}, "2030-06-19 09:30+02", 1, "2030-06-20 09:30+02"),
        ({"country": "DE", "subdivision": "BY"}, "2030-06-19 09:30+02", 1, "2030-06-21 09:30+02"),
        ({"country": "DE"}, "2030-12-31 09:30+01", 1, "2031-01-02 09:30+01"),
        ({"closed": [date(2030, 1, 8)]}, "2030-01-07 09:30+01", 1, "2030-01-09 09:30+01"),
        ({"weekend": ["Fri", 5]}, "2030-01-10 09:30+01", 1, "2030-01-13 09:30+01"),
        ({"weekend": []}, "2030-01-11 09:30+01", 1, "2030-01-12 09:30+01"),
        ({"closing_hour": 17}, "2030-03-29 19:30+01", 1, "2030-04-01 17:00+02"),
        ({"closing_hour": time(16, 30)}, "2030-01-07 09:30+01", 1, "2030-01-08 16:30+01"),
        ({"closing_hour": 24}, "2030-01-07 09:30+01", 1, "2030-01-08 23:59:59.999999+01"),
    ],
)
def test_working_days(options, start, step, end):
    found = Calendar(BERLIN, **options).add(datetime.fromisoformat(start), working_days=step)
    assert found.isoformat() == datetime.fromisoformat(end).isoformat()


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("2030-03-30 09:30+01", "2030-03-31 09:30+02"),
        ("2030-03-30 02:30+01", "2030-03-31 03:30+02"),  # the clocks skip 02:30
        ("2030-10-26 02:30+02", "2030-10-27 02:30+02"),  # and here show it twice
    ],
)
def test_calendar_days_keep_the_local_time_and_ignore_the_weekend(start, end):
    found = Calendar(BERLIN).add(datetime.fromisoformat(start), days=1)
    assert found.isoformat() == datetime.fromisoformat(end).isoformat()


def test_the_digest_follows_the_settings_and_not_their_spelling():
    calendars = [
        Calendar(BERLIN),
        Calendar("UTC"),
        Calendar(BERLIN, country="DE"),
        Calendar(BERLIN, country="DE", subdivision="BY"),
        Calendar(BERLIN, weekend=["sun"]),
        Calendar(BERLIN, closed=[date(2030, 1, 8)]),
        Calendar(BERLIN, closing_hour=17),
    ]
    assert len({calendar.digest for calendar in calendars}) == len(calendars)
    assert Calendar(BERLIN, weekend=["Sunday", "sat"]).digest == calendars[0].digest


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tz": "Berlin"}, "not a time zone"),
        ({"country": "XX"}, "no public holidays"),
        ({"country": "DE", "subdivision": "XX"}, "no public holidays"),
        ({"subdivision": "BY"}, "needs its country"),
        ({"weekend": range(7)}, "no working day"),
        ({"weekend": "sunday"}, "give a list"),
        ({"weekend": 6}, "give a list"),
        ({"closed": ["2030-01-08"]}, "must list dates"),
        ({"closed": date(2030, 1, 8)}, "must list dates"),
        ({"closing_hour": 25}, "closing_hour"),
    ],
)
def test_bad_settings_name_their_cause(options, cause):
    with pytest.raises(Invalid, match=cause):
        Calendar(**{"tz": BERLIN, **options})


@pytest.mark.parametrize(
    ("instant", "step", "cause"),
    [
        (datetime(2030, 1, 7), {"days": 1}, "time zone"),
        (datetime(2030, 1, 7, tzinfo=UTC), {}, "either"),
        (datetime(2030, 1, 7, tzinfo=UTC), {"days": 1, "working_days": 1}, "either"),
        (datetime(2030, 1, 7, tzinfo=UTC), {"working_days": 1.5}, "whole number"),
        (datetime(3030, 1, 7, tzinfo=UTC), {"working_days": 1}, "not known for 3030"),
        (datetime(9999, 12, 31, tzinfo=UTC), {"days": 1}, "outside the years"),
        (datetime.max.replace(tzinfo=UTC), {"days": -1}, "outside the years"),
    ],
)
def test_bad_sums_name_their_cause(instant, step, cause):
    with pytest.raises(Invalid, match=cause):
        Calendar(BERLIN, country="DE").add(instant, **step)


@pytest.mark.parametrize("weekend", [None, ["sun"]])
def test_threads_that_share_a_calendar_miss_no_holiday(weekend):
    calendar = Calendar(BERLIN, country="DE", subdivision=weekend and "BY", weekend=weekend)
    together, years = threading.Barrier(4), range(2040, 2080)

    def working_christmases(_):
        found = 0
        for year in years:
            together.wait()
            found += calendar.is_working_day(date(year, 12, 25))
        return found

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(working_christmases, range(4))) == [0] * 4
    finally:
        sys.setswitchinterval(usual)
