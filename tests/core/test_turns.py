"""What a turn may write, and what an owner makes of a commit whose answer was lost."""

import pytest

from casework.engine.core.plans import InFlight, Plan
from casework.engine.core.turns import Overruled, Turn
from casework.journal import ledger
from casework.journal.mailbox import Message
from casework.journal.records import (
    Called,
    CallKind,
    Cause,
    Doubted,
    Missed,
    Paused,
    Repaired,
    Succeeded,
    Unknown,
    Verdict,
)
from casework.journal.rows import Claim

CLAIM = Claim("default", "run", None, "w", 1)
INTENT = Called(5, 1, call_kind=CallKind.EFFECT, name="pay", worker="w", generation=1, timeout=60)


def test_only_urgent_mail_that_a_turn_has_not_read_holds_back_its_intents():
    pause, end_of_a_wait = Message(1, Paused(by="ann")), Message(2, Succeeded(call=3))
    assert not Turn(CLAIM, 0).may_start([pause, end_of_a_wait])
    assert Turn(CLAIM, 0, consumed=(1,)).may_start([pause, end_of_a_wait])


def test_a_verdict_overrules_what_the_owner_concluded_about_the_same_call():
    verdict = Message(1, Repaired(call=1, verdict=Verdict.SUCCEEDED, by="ann"))
    assert not Turn(CLAIM, 0, records=[Unknown(call=2)]).may_start([verdict])
    with pytest.raises(Overruled):
        Turn(CLAIM, 0, records=[Unknown(call=1)]).may_start([verdict])


def reports_after_loading(in_flight, mail=()):
    in_flight.account_for(ledger.fold([INTENT], [])[0], mail, now=9)
    return list(in_flight.reports)


def test_an_intent_whose_commit_got_no_answer_is_known_to_be_unsent():
    in_flight = InFlight()
    in_flight.take_back(Plan(Turn(CLAIM, 5, intents=[INTENT])), None)
    assert reports_after_loading(in_flight) == [Missed(5, 1, attempt=1, cause=Cause.UNSENT)]


def test_an_intent_that_nobody_speaks_for_is_in_doubt_and_may_send_until_its_timeout():
    [report] = reports_after_loading(InFlight())
    assert (type(report), report.quiet) == (Doubted, 9 + 60)
    assert reports_after_loading(InFlight(), [Succeeded(7, 1, attempt=1)]) == []


def test_a_result_outlives_a_commit_that_failed():
    in_flight, result = InFlight(), Succeeded(7, 1, b"1", attempt=1)
    in_flight.take_back(Plan(Turn(CLAIM, 7, records=[result]), reports=[result]), None)
    assert reports_after_loading(in_flight) == [result]
