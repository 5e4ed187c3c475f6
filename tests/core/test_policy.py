"""What the engine does next about one call, given only its records."""

import pytest

from casework import App
from casework.clock import SECOND
from casework.engine.core import policy
from casework.engine.core.policy import CheckResult, Do, Move
from casework.journal import ledger
from casework.journal.records import (
    Answer,
    Attempted,
    Called,
    CallKind,
    Cause,
    Checked,
    Doubted,
    Failed,
    Missed,
    Repaired,
    Stuck,
    Succeeded,
    Suspected,
    Unknown,
    Verdict,
    Withdrawn,
)

START = 1_900_000_000 * SECOND
SETTLE, TIMEOUT = 30, 10


def at(seconds):
    return START + seconds * SECOND


async def pay(): ...


def effect(**options):
    app = App("never-opened.db")
    return app._registry.call(app.effect(settle=SETTLE, timeout=TIMEOUT, **options)(pay))


def call_after(*records, kind=CallKind.EFFECT):
    """A call whose first attempt began at the start."""
    made = Called(START, 1, call_kind=kind, name="pay", worker="w", timeout=TIMEOUT * SECOND)
    return ledger.fold([made, *records], [])[0].calls[1]


def doubted(attempt=1, quiet=1):
    """Without `quiet`, the attempt has outlived its timeout and is still running."""
    record = Doubted(at(1), 1, attempt=attempt, cause=Cause.TIMEOUT, presumed=quiet is None)
    record.quiet = quiet and at(quiet)
    return record


def missed(attempt=1, cause=Cause.ERROR):
    return Missed(at(1), 1, attempt=attempt, cause=cause, due=at(5))


def again():
    return Attempted(at(1), 1, worker="w")


def move(call, definition, seconds=2, *, unwanted=False):
    return policy.next_move(call, definition, at(seconds), unwanted=unwanted)


def not_landed(seconds, steady=None, attempts=1):
    return CheckResult(1, attempts, at(seconds), None if steady is None else steady * SECOND)


def test_a_clear_no_is_tried_again_when_it_is_due_until_the_retries_are_spent():
    definition = effect(retries=1)
    assert move(call_after(missed()), definition) == Move(Do.ATTEMPT, at(5))
    assert type(move(call_after(missed(), again(), missed(2)), definition)) is Failed


def test_a_refusal_is_final():
    assert type(move(call_after(missed(cause=Cause.REFUSED)), effect())) is Failed


def test_an_attempt_that_was_never_sent_costs_no_retry():
    assert move(call_after(missed(cause=Cause.UNSENT)), effect(retries=0)).what is Do.ATTEMPT


@pytest.mark.parametrize("unwanted", [False, True])
def test_doubt_is_settled_by_a_check_or_else_the_key_or_else_a_person(unwanted):
    def next_for(**options):
        return move(call_after(doubted()), effect(**options), unwanted=unwanted)

    assert next_for(check=pay, idempotent=True).what is Do.CHECK
    assert next_for(idempotent=True).what is Do.ATTEMPT
    assert type(next_for(on_doubt="raise")) is Unknown
    assert type(next_for()) is Stuck


def test_doubt_about_an_effect_whose_code_is_gone_needs_a_person():
    assert type(move(call_after(doubted()), None)) is Stuck


def test_a_key_is_not_trusted_once_the_provider_may_have_forgotten_it():
    call, definition = call_after(doubted()), effect(idempotent=600)
    assert move(call, definition, 599).what is Do.ATTEMPT
    assert type(move(call, definition, 600)) is Stuck


def test_an_effect_that_returned_what_cannot_be_stored_is_never_repeated():
    lost = Doubted(at(1), 1, attempt=1, cause=Cause.UNSTORABLE, quiet=at(1), why="it is a socket")
    assert type(move(call_after(lost), effect(idempotent=True, on_doubt="raise"))) is Stuck


def test_cancelling_drops_a_step_but_an_effect_only_between_attempts():
    assert type(move(call_after(kind=CallKind.STEP), None, unwanted=True)) is Withdrawn
    assert move(call_after(), effect(), unwanted=True) is None
    assert type(move(call_after(missed()), effect(), unwanted=True)) is Withdrawn


def test_a_call_that_keeps_killing_its_workers_is_left_to_a_person():
    records = [missed(cause=Cause.CRASH)]
    for number in range(2, policy.MAX_CRASHES + 1):
        assert move(call_after(*records), effect()).what is Do.ATTEMPT
        records += [again(), missed(number, Cause.CRASH)]
    assert type(move(call_after(*records), effect())) is Stuck


def test_the_verdict_retry_allows_an_attempt_although_the_retries_are_spent():
    verdict = Repaired(at(2), 1, verdict=Verdict.RETRY, by="ann")
    assert move(call_after(doubted(), verdict), effect(retries=0)).what is Do.ATTEMPT


def test_in_a_copy_an_effect_starts_in_doubt_and_a_step_does_not():
    def instead(kind):
        return policy.before_attempt(call_after(missed(), kind=kind), effect(), at(9), None, at(3))

    assert type(instead(CallKind.EFFECT)) is Suspected
    assert instead(CallKind.STEP) is None


def judged(check, call, *, paused=False):
    """Long after the check began, since only its beginning may count."""
    return policy.judge_check(check, call, effect(check=pay), at(10**6), paused=paused)


def test_landed_counts_at_once():
    record = judged(not_landed(1)._replace(result=b"7"), call_after(doubted(quiet=None)))
    assert (type(record), record.body) == (Succeeded, b"7")


def test_not_landed_counts_only_from_a_check_begun_after_the_request_has_settled():
    call = call_after(doubted(quiet=5))
    early = judged(not_landed(5 + SETTLE - 1), call)
    assert (early.answer, early.due) == (Answer.TOO_EARLY, at(5 + SETTLE))
    assert judged(not_landed(5 + SETTLE), call).answer is Answer.NOT_LANDED


def test_not_landed_never_counts_while_the_attempt_still_runs():
    call = call_after(doubted(quiet=None))
    call.apply(record := judged(not_landed(10**5), call))
    assert record.answer is Answer.TOO_EARLY
    assert move(call, effect(check=pay), 10**6) is None


def test_not_landed_does_not_count_during_a_pause_when_a_person_may_pay_by_hand():
    assert judged(not_landed(10**5), call_after(doubted()), paused=True).answer is Answer.TOO_EARLY


def test_setting_the_clock_forward_does_not_shorten_the_wait():
    call = call_after(doubted())
    call.apply(judged(not_landed(1, steady=100), call))
    assert judged(not_landed(10**5, steady=100 + SETTLE - 1), call).answer is Answer.TOO_EARLY
    assert judged(not_landed(10**5, steady=100 + SETTLE), call).answer is Answer.NOT_LANDED


def test_a_check_says_nothing_about_an_attempt_that_began_after_it():
    assert judged(not_landed(10**5), call_after(doubted(), again(), doubted(2))) is None


def test_a_check_that_waited_for_one_attempt_goes_on_for_the_doubt_about_an_earlier_one():
    waiting = Checked(at(2), 1, answer=Answer.TOO_EARLY, due=None)
    call = call_after(doubted(), again(), doubted(2, quiet=None), waiting, missed(2))
    assert move(call, effect(check=pay, idempotent=True)) == Move(Do.CHECK, 0)
