"""Bugs to plant in the engine, to show that the checker notices. Each takes a `monkeypatch`."""

from casework.engine.core import policy
from casework.engine.core.plans import InFlight
from casework.engine.core.state import RunState
from casework.engine.core.turns import Turn
from casework.journal.ledger import Ledger
from casework.runs import repair


def trusts_not_landed_at_once(patch):
    patch.setattr(policy, "_absence_counts_from", lambda *_: (0, None))


def settles_by_the_apps_clock_alone(patch):
    judge = policy.judge_check

    def without_the_steady_clock(check, *rest, **options):
        return judge(check._replace(steady_at=None), *rest, **options)

    patch.setattr(policy, "judge_check", without_the_steady_clock)


def takes_a_stale_verdict(patch):
    patch.setattr(repair, "require_current", lambda *_: None)


def ends_with_an_effect_unsettled(patch):
    patch.setattr(Ledger, "unsettled", False)


def overlooks_unread_mail(patch):
    patch.setattr(Turn, "may_start", lambda *_: True)


def forgets_an_attempt_whose_commit_got_no_reply(patch):
    patch.setattr(InFlight, "account_for", lambda *_: None)


def replays_by_another_clock(patch):
    replay = RunState.replay

    def without_reading_times(state, records):
        for record in records:
            record.read_at = None
        replay(state, records)

    patch.setattr(RunState, "replay", without_reading_times)


#: Each with what the checker must say of it.
BUGS = {
    trusts_not_landed_at_once: "paid twice",
    settles_by_the_apps_clock_alone: "paid twice",
    takes_a_stale_verdict: "paid twice",
    ends_with_an_effect_unsettled: "unsettled",
    overlooks_unread_mail: "while the run was paused",
    forgets_an_attempt_whose_commit_got_no_reply: "stranded",
    replays_by_another_clock: "a replay sees something else",
}
QUICKLY_FOUND = (trusts_not_landed_at_once, ends_with_an_effect_unsettled, overlooks_unread_mail)
