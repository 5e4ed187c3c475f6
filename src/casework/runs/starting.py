"""Starting a run, at most once for each key."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypedDict

from casework import codec, subjects, tracing
from casework.cases import links
from casework.cases import store as cases
from casework.cases.store import CaseSpec
from casework.codec import factories
from casework.codec.factories import agree
from casework.db import Table, Transaction
from casework.errors import CaseworkError, Conflict, Invalid, NotFound
from casework.journal import chain, records, rows
from casework.journal.ledger import Ledger
from casework.journal.records import ENGINE
from casework.journal.rows import Naming, RunRow
from casework.journal.terms import Terms
from casework.names import check_count, check_optional_name, new_id
from casework.runs import control, exclusives, limits, tags, tallies
from casework.runs.audit import AuditStamp
from casework.runs.limits import Limits
from casework.session import Scope
from casework.tracing import Anchor

_KEYS = Table.of("run_keys", "tenant key run_id workflow", key=2)


class Input(NamedTuple):
    """A workflow's input, checked against its annotation and ready to store."""

    data: bytes
    digest: str
    #: The case that the workflow's `case=` derives from it.
    case_spec: CaseSpec | None = None
    #: Set only if the value holds objects, whose default factories may differ between calls.
    shape: codec.Shape | None = None
    #: The digest of what the caller gave, if validation has made objects of it.
    given: str | None = None

    @classmethod
    def of(cls, value: Any, shape: codec.Shape, what: str, given: Any = None) -> "Input":
        stored = cls(*codec.store_with_digest(value, shape, what))
        if not shape.classes:
            return stored
        if given is not None and given is not value:
            with suppress(Invalid):  # such as a row of an ORM
                as_given = factories.as_given(lambda: _digest(given, codec.ANY, what))
                return stored._replace(shape=shape, given=as_given)
        return stored._replace(shape=shape)

    def digester(self, tree: Any = None) -> Callable[[], str] | None:
        """Returns a function that recomputes the digest of this input, or of `tree`."""
        if self.shape is None:
            return None
        tree = codec.parse(self.data, "the input") if tree is None else tree
        return partial(
            _digest, codec.decode(tree, self.shape, "the input"), self.shape, "the input"
        )

    def repeats(self, first: dict[str, Any]) -> bool:
        """Whether this input equals that of the earlier start whose payload is `first`."""
        if first["digest"] == self.digest or (self.given and first.get("given") == self.given):
            return True
        try:
            mine, theirs = self.digester(), self.digester(first["input"])
        except Invalid:
            return False
        if mine is None or theirs is None or first["input"] is None:
            return False
        return factories.as_given(mine) == factories.as_given(theirs) or factories.recognises(
            first["digest"], mine, lambda: agree(first["input"], codec.parse(self.data, "input"))
        )


def _digest(value: Any, shape: codec.Shape, what: str) -> str:
    return codec.digest(codec.canonical(value, shape, what))


class Launch(NamedTuple):
    """What to start."""

    workflow: str
    #: Only workers that serve this queue take the run.
    queue: str
    input: Input
    limits: Limits | None = None
    #: Runs in the transaction that creates the run, and may refuse it by raising.
    along: Callable[[Transaction, RunRow], None] | None = None
    #: Who started the runs that this one continues. They may not approve its calls either.
    earlier_starters: tuple[str, ...] = ()
    #: Whom a child is about, in place of its parent's subjects.
    subject: str | None = None


class Inherited(NamedTuple):
    """What a run takes from its parent, or from the run that it succeeds."""

    terms: Terms
    parent_id: str | None
    parent_call: int | None
    copied_at: int | None
    spent: str = "0"
    first_id: str | None = None


class StartOptions(TypedDict, total=False):
    key: str | None
    exclusive: str | None
    replace: bool
    case: str | None
    subject: str | None
    label: str | None
    tags: Mapping[str, str] | None
    priority: int
    limits: Limits | None
    by: str | None


@dataclass
class Start:
    scope: Scope
    launch: Launch
    key: str | None = None
    label: str | None = None
    by: str | None = None
    case_id: str | None = None
    subject: str | None = None
    exclusive: str | None = None
    replace: bool = False
    priority: int = 0
    limits: Limits | None = None
    #: As JSON.
    tags: str | None = None
    anchor: Anchor | None = None
    #: Its parent, or the run that it succeeds.
    made_by: str | None = None
    id: str = field(default_factory=new_id)
    #: Effect keys and `ctx.uuid()` derive from it. It is erased with the run's payloads.
    secret: bytes = field(default_factory=lambda: os.urandom(32))

    @classmethod
    def of(cls, scope: Scope, launch: Launch, **options: Any) -> "Start":
        if unknown := options.keys() - StartOptions.__optional_keys__:
            raise TypeError(f"start has no option {min(unknown)!r}")
        get = options.get
        if get("replace", False) is not False and (
            get("replace") is not True or get("exclusive") is None
        ):
            raise Invalid("replace must be True or False, and needs an exclusive name")
        return cls(
            scope,
            launch,
            key=check_optional_name(get("key"), "the key"),
            label=check_optional_name(get("label"), "the label"),
            by=check_optional_name(get("by"), "by"),
            case_id=check_optional_name(get("case"), "the case id"),
            subject=check_optional_name(get("subject"), "the subject"),
            exclusive=check_optional_name(get("exclusive"), "the exclusive name"),
            replace=get("replace", False),
            priority=check_count(get("priority", 0), "priority", -(10**9), 10**9),
            limits=limits.check_limits(get("limits")),
            tags=None if (given := get("tags")) is None else tags.stored(given),
        )

    @property
    def is_plain(self) -> bool:
        """Whether it takes no lock and refuses before it writes, so that it can go in bulk."""
        launch = self.launch
        return not (self.case_id or self.exclusive or launch.input.case_spec or launch.along)


class Started(NamedTuple):
    id: str
    created: bool


def traced(start: Start) -> AbstractContextManager[None]:
    return _span_of(start) if tracing.is_on() else nullcontext()


@contextmanager
def _span_of(start: Start) -> Iterator[None]:
    about = {"tenant": start.scope.tenant, "workflow": start.launch.workflow}
    span, failed = tracing.Span(f"start {start.launch.workflow}", None, about), True
    start.anchor = span.anchor
    try:
        yield
        failed = False
    finally:
        span.end({}, failed=failed)


def start_one(tx: Transaction, start: Start) -> Started:
    if start.exclusive is not None:
        exclusives.guard(tx, start.scope.tenant, start.exclusive)
    return _start(tx, start, _take_keys(tx, [start]))


def start_all(tx: Transaction, starts: list[Start]) -> list[Started | Exception]:
    """Starts runs in bulk. Each start must be `is_plain`."""
    with_key = _take_keys(tx, starts)
    results: list[Started | Exception] = []
    for start in starts:
        try:
            results.append(_start(tx, start, with_key))
        except CaseworkError as refusal:
            results.append(refusal)
    return results


def _start(tx: Transaction, start: Start, with_key: set[str]) -> Started:
    if start.key is not None and start.id not in with_key:
        return Started(_holder(tx, start), created=False)
    create(tx, start, None, start.exclusive and _make_way(tx, start, start.exclusive))
    return Started(start.id, created=True)


def _take_keys(tx: Transaction, starts: list[Start]) -> set[str]:
    """Returns the ids of those that got their key. Of several with one key, the first does."""
    firsts = {
        (each.scope.tenant, each.key): (each.id, each.launch.workflow)
        for each in reversed(starts)
        if each.key is not None
    }
    # In key order, so that two groups with the same keys cannot deadlock.
    wanted = [(*key, *holder) for key, holder in sorted(firsts.items())]
    return {run_id for (run_id,) in tx.insert_new(_KEYS, wanted, "run_id")()}


def _holder(tx: Transaction, start: Start) -> str:
    tenant, key = start.scope.tenant, start.key
    sql = "SELECT run_id, workflow FROM run_keys WHERE tenant = ? AND key = ?"
    run_id, workflow = tx.all(sql, tenant, key)[0]
    if workflow != start.launch.workflow:
        problem = f"the key {key!r} belongs to run {run_id} of another workflow, {workflow}"
        raise Conflict(problem, key=key, run_id=run_id)
    try:
        row = rows.get(tx, tenant, run_id)
    except NotFound:  # the key has outlived its run, and there is no input left to compare
        return str(run_id)
    given = start.launch.input
    if not (row.erased or given.repeats(codec.parse(chain.payload(tx, row, 1), f"run {run_id}"))):
        problem = f"the key {key!r} belongs to run {run_id}, which was started with another input"
        raise Conflict(problem, key=key, run_id=run_id)
    return str(run_id)


def run_of_key(tx: Transaction, tenant: str, key: str) -> str | None:
    found = tx.one("SELECT run_id FROM run_keys WHERE tenant = ? AND key = ?", tenant, key)
    return found[0] if found else None


def _make_way(tx: Transaction, start: Start, name: str) -> str | None:
    """Cancels the name's holders if `replace` is set, and returns the run to queue behind."""
    claimants = exclusives.lock_claimants(tx, start.scope.tenant, name)
    if not claimants:
        return exclusives.still_at_work(tx, start.scope.tenant, name) if start.replace else None
    holder = claimants[0]
    if not start.replace:
        raise Conflict(
            f"run {holder.id} has the exclusive name {name!r}, and is {holder.status}",
            run_id=holder.id,
            status=holder.status,
        )
    ahead = holder.behind or holder.id
    stamp = AuditStamp(
        start.by or f"run {start.id}", f"run {start.id} replaces it", start.scope.now
    )
    for row in reversed(claimants):
        control.cancel_tree(tx, row, stamp, force=False)
    return ahead if exclusives.is_at_work(tx, holder.tenant, ahead) else None


def create(
    tx: Transaction, start: Start, inherited: Inherited | None = None, behind: str | None = None
) -> None:
    tenant, now, launch = start.scope.tenant, start.scope.now, start.launch
    row = RunRow(tenant, start.id, now, workflow=launch.workflow, created_at=now)
    row.key, row.label, row.started_by = start.key, start.label, start.by
    row.queue, row.priority, row.behind = launch.queue, start.priority, behind
    if start.exclusive is not None:
        row.exclusive, row.naming = start.exclusive, int(Naming.CLAIMS)
    row.case_id, row.subject = _case_for(tx, start), start.subject
    why = "given" if launch.subject else "subject"
    maker = start.made_by or start.scope.caller
    subjects.link(tx, tenant, "run", row.id, row.subject, why=why, made_by=maker)
    if start.tags:
        row.tags = start.tags
        tags.index(tx, row)
    row.wake(now)
    body = b'{"secret":"%b","digest":"%b",%b"input":%b}' % (
        start.secret.hex().encode(),
        launch.input.digest.encode(),
        b'"given":"%b",' % launch.input.given.encode() if start.key and launch.input.given else b"",
        launch.input.data,
    )
    started = records.Started(
        now, body=body, workflow=launch.workflow, engine=ENGINE, trace=start.anchor
    )
    started.earlier_starters = tuple(launch.earlier_starters)
    if launch.queue != launch.workflow:
        started.queue = launch.queue
    if row.case_id is not None:
        started.case = row.case_id  # for `ctx.case_id`, which attaching must not change
        tx.insert(links.RUNS, (tenant, row.case_id, row.id))
    if inherited or start.limits or launch.limits:
        _add_terms(tx, row, started, start, inherited)
    chain.write(tx, row, [started])
    rows.insert(tx, row)
    if launch.along:
        launch.along(tx, row)


def _add_terms(
    tx: Transaction,
    row: RunRow,
    started: records.Started,
    start: Start,
    inherited: Inherited | None,
) -> None:
    wishes = [start.launch.limits, start.limits]
    started.limits = limits.settle(tx, row, wishes, inherited.terms if inherited else None).facts()
    if inherited:
        row.parent_id, row.parent_call = inherited.parent_id, inherited.parent_call
        row.first_id = inherited.first_id
        if inherited.spent != "0":
            started.spent = row.spent = inherited.spent
        if inherited.copied_at is not None:
            started.taken_at, row.copied = inherited.copied_at, 1


def after(
    row: RunRow, state: Ledger, launch: Launch, run_id: str, secret: bytes, now: int
) -> Start:
    """Builds the start of a child or successor. `secret` is derived, so keys survive a restore."""
    if state.earlier_starters:
        launch = launch._replace(earlier_starters=state.earlier_starters)
    start = Start(Scope.at(row.tenant, now), launch, by=row.started_by, id=run_id, secret=secret)
    start.case_id, start.priority, start.made_by = row.case_id, row.priority, row.id
    start.subject = launch.subject or row.subject
    start.tags = row.tags
    start.anchor = state.anchor or (tracing.derived(row.id) if tracing.is_on() else None)
    return start


def succeed(tx: Transaction, row: RunRow, start: Start, state: Ledger) -> str:
    """Starts the successor of a run that restarts."""
    start.key, start.label = row.key, row.label
    start.anchor = None  # or a loop that restarts for ever would be one endless trace
    start.exclusive = row.exclusive if row.naming == Naming.CLAIMS else None
    terms = tallies.hand_on(tx, row, start.id, state.terms)
    inherited = Inherited(terms, row.parent_id, row.parent_call, state.copied_at, row.spent)
    if row.subject:
        subjects.copy_links(tx, row.tenant, row.id, start.id, declared_only=True)
    else:
        given = codec.revealed(codec.parse(start.launch.input.data, "the input"), "the input")
        subjects.carry_over(tx, row.tenant, row.id, start.id, given)
    create(tx, start, inherited._replace(first_id=row.first_id or row.id))
    return start.id


def add_subject(tx: Transaction, tenant: str, run_id: str, subject: str) -> None:
    """`ctx.about`. A run that was started without a subject passes on the latest of these."""
    row = rows.lock(tx, tenant, run_id)
    subjects.mark_run(tx, tenant, run_id, subject, "about")
    links = subjects.links_of(tx, tenant, "run", [run_id])[run_id]
    declared = {link.digest for link in links if link.why == "about"}
    if row.subject is None or subjects.digest(row.subject) in declared:
        row.subject = subject
        sql = "UPDATE runs SET subject = ? WHERE tenant = ? AND id = ?"
        tx.execute(sql, subject, tenant, run_id)


def _case_for(tx: Transaction, start: Start) -> str | None:
    if start.case_id is not None:
        cases.require(tx, start.scope.tenant, start.case_id)
        return start.case_id
    if start.launch.input.case_spec is not None:
        return cases.open_or_find(
            tx,
            start.scope._replace(subject=start.subject, caller=start.id),
            start.launch.input.case_spec,
        )[0]
    return None
