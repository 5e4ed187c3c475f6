"""The guarantees of docs/concepts/guarantees.md, held against a history that has been played."""

from casework import codec
from casework.engine.core.state import RunState
from casework.journal.calls import CallStatus
from casework.journal.ledger import Ledger
from casework.journal.records import MUTATING, Attempted, Called, CallKind, Ended, Succeeded

from simulation.history import History
from simulation.programs import TRACES, app

_NOT_PAID = (CallStatus.FAILED, CallStatus.CANCELLED)


def comes_to_rest(history):
    row = history.store.row
    if not history.is_at_rest:
        yield "the run never comes to rest"
    elif not row.is_final:
        yield f"the run is stranded: {row.problem or row.doubt or 'nothing will wake it'}"


def _past_limits(history):
    return {each.ref for each in history.bank.transfers if each.is_past_limits}


def pays_once(history):
    paid = [each.ref for each in history.bank.payments()]
    for ref in sorted({ref for ref in paid if paid.count(ref) > 1} - _past_limits(history)):
        yield f"{ref} was paid twice"


def sends_only_what_is_recorded(history):
    journal, sent = history.store.journal(), set()
    for transfer in history.bank.transfers:
        about = [each for each in journal[: transfer.journal_length] if each.call == transfer.call]
        if sum(map(_is_intent, about)) < transfer.attempt:
            yield f"{transfer.ref} was sent before its intent was durable"
        elif transfer.key != codec.parse(about[0].body, "a call")["key"]:
            yield f"{transfer.ref} was sent under another key than was recorded"
        if (transfer.call, transfer.attempt) in sent:
            yield f"{transfer.ref} was sent twice on one intent"
        sent.add((transfer.call, transfer.attempt))


def _is_intent(record):
    return isinstance(record, Called | Attempted) and record.worker is not None


def starts_nothing_while_paused(history):
    journal = history.store.journal() if history.store.written_while_paused else []
    if any(_is_intent(journal[place]) for place in history.store.written_while_paused):
        yield "an attempt was started while the run was paused"


def keeps_an_orderly_journal(history):
    ledger = Ledger()
    for record in history.store.journal():
        call = ledger.calls.get(record.call)
        if isinstance(record, Ended):
            for each in ledger.open.values():
                if each.kind in MUTATING and (each.in_flight or each.doubted):
                    yield f"the run ended with {each} unsettled"
        elif isinstance(record, Attempted) and call.ending:
            yield f"{call} was made again after it had ended"
        elif isinstance(record, Succeeded) and call.kind is CallKind.TIMER and record.at < call.due:
            yield f"{call} fired early"
        ledger.apply(record)


def tells_the_truth(history):
    """What the journal says of each effect, and what the workflow was told, is what happened."""
    paid, (ledger, _) = {each.ref for each in history.bank.payments()}, history.store.fold()
    claims = {
        (ref, what == "paid")
        for what, ref, _ in max(history.committed_traces, key=len, default=())
        if what in ("paid", "not paid")
    }
    for call in ledger.calls.values():
        if call.kind in MUTATING and (call.succeeded or call.outcome in _NOT_PAID):
            claims.add((codec.parse(call.made.body, call)["arguments"]["ref"], call.succeeded))
    for ref, is_said_paid in sorted(claims):
        if is_said_paid != (ref in paid) and ref not in _past_limits(history):
            yield f"{ref} is wrongly said to be {'paid' if is_said_paid else 'unpaid'}"


def replays_alike(history):
    """Every worker's code saw a beginning of what a fresh replay of the whole journal sees."""
    journal = history.store.journal()
    state = RunState(history.store.row, app._registry, journal[0], strict=False)
    state.replay(journal)
    replayed = tuple(TRACES.get(state.instance.loop, ()))
    if state.problem:
        yield f"the journal does not replay: {state.problem}"
    elif any(seen != replayed[: len(seen)] for seen in history.committed_traces):
        yield "a replay sees something else than a worker saw"


GUARANTEES = (
    pays_once,
    sends_only_what_is_recorded,
    starts_nothing_while_paused,
    keeps_an_orderly_journal,
    tells_the_truth,
    replays_alike,
    comes_to_rest,
)


def check(history):
    return [problem for guarantee in GUARANTEES for problem in guarantee(history)]


def simulate(seed, narrate=None):
    """Plays the seed's history. Returns it, and the guarantees that it broke."""
    history = History(seed, narrate)
    try:
        history.play()
        return history, check(history)
    finally:  # or the garbage collector would unwind the code of the workers that died
        for loop in TRACES:
            if not loop.guard.dropped:
                loop.host.drop()
        TRACES.clear()
