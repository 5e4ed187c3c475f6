"""LangGraph's store over casework's memory: an item is a memory, and each put a version of it."""

import heapq
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice, takewhile
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
    validate_op_namespace,
)

from casework import codec
from casework.api.app import App
from casework.clock import from_duration, to_datetime
from casework.db import Transaction
from casework.erasure import receipts
from casework.erasure.plans import Plan
from casework.erasure.records import Erasure
from casework.errors import Invalid
from casework.integrations.langgraph.blocking import wait_for
from casework.memory import filing, references, rows, words, writing
from casework.memory.filing import Filed, Place
from casework.memory.records import Memory, Sensitivity, Trust
from casework.memory.similarity import Comparison
from casework.names import check_choice, check_count, check_name
from casework.runs.audit import AuditStamp
from casework.session import Scope

Namespace = tuple[str, ...]
Scored = tuple[Filed, Memory, float | None]

_WRITER = "langgraph"
_MOST = 2**31
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class MemoryStore(BaseStore):
    """A LangGraph store whose items have versions, expire, can be held, and are erased for good.

    Args:
        app: The app whose memory keeps the items.
        subject: Says whom a namespace is about. By default it joins the labels with dots.
        purpose: Stores with different purposes do not see each other's items.
        sensitivity: The `Sensitivity` of all that it writes.
        ttl: LangGraph's `default_ttl` and `refresh_on_read`.

    Raises:
        Invalid: An argument is malformed.
    """

    supports_ttl = True

    def __init__(
        self,
        app: App,
        *,
        subject: Callable[[tuple[str, ...]], str] = ".".join,
        purpose: str = "langgraph",
        sensitivity: str = "internal",
        ttl: TTLConfig | None = None,
    ) -> None:
        if not isinstance(app, App):
            raise Invalid(f"MemoryStore takes the App, not {type(app).__name__}")
        if not callable(subject):
            raise Invalid("subject must be a function from a namespace to whom it is about")
        self._app, self._subject = app, subject
        self._purpose = check_name(purpose, "the purpose")
        self._sensitivity = check_choice(sensitivity, Sensitivity, "sensitivity")
        self.ttl_config = ttl

    async def memory(self, namespace: tuple[str, ...], key: str) -> Memory | None:
        """Finds the memory behind an item, so that `app.memory` can hold it or read its versions.

        Args:
            namespace: The item's namespace.
            key: Its key.

        Returns:
            The memory, or `None` if there is no such item.
        """
        _check(GetOp(namespace, key))
        place = self._place(namespace, key)
        filed = await self._app._session.query(partial(filing.find, place=place))
        return filed and await self._app.memory.get(filed.id)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return wait_for(self._app, self.abatch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads see the store as it was before the batch. Its writes commit together."""
        self._app._acting_tenant()
        listed = list(ops)
        for op in listed:
            _check(op)
        puts = {self._place(op.namespace, op.key): op for op in listed if isinstance(op, PutOp)}
        notes = {place: await self._note(op) for place, op in puts.items()}
        results = [await self._answer(op) for op in listed]
        if notes:
            session = self._app._session
            if receipt := await session.change(partial(_write, notes=notes)):
                await receipts.scrubbed(session, receipt)
        return results

    def _place(self, namespace: Namespace, key: str) -> Place:
        return Place.of((self._purpose, *namespace), key)

    async def _note(self, op: PutOp) -> writing.Draft | None:
        if op.value is None:
            return None
        tree = codec.encode(dict(op.value), None, "the value")
        value = codec.plain(tree, "the value")
        source: dict[str, Any] = {"namespace": [*op.namespace], "key": op.key}
        if run_id := self._app._calling_run():
            source["run"] = run_id
        window = None if op.ttl is None else from_duration(op.ttl * 60, "ttl")
        draft = writing.Draft(
            id=None,
            subject=check_name(self._subject(op.namespace), "the namespace's subject"),
            purpose=self._purpose,
            content=codec.dump(tree, "the value"),
            text=words.text_of(value),
            language=self._app._registry.language,
            provenance=codec.store(source, None, "the key"),
            by=_WRITER,
            trust=Trust.UNTRUSTED,
            sensitivity=self._sensitivity,
            keep_for=window,
            sources=[],
        )
        if embed := self._app._registry.embed:
            chosen = [get_text_at_path(value, path) for path in op.index or ()]
            await draft.embed(embed, draft.text if op.index is None else words.text_of(chosen))
        return draft

    async def _answer(self, op: Op) -> Result:
        if isinstance(op, PutOp):
            return None
        if isinstance(op, GetOp):
            place = self._place(op.namespace, op.key)
            found = await self._read(partial(_get, place=place), Item, refresh=op.refresh_ttl)
            return found[0] if found else None
        check_count(op.limit, "limit", 0, _MOST)
        check_count(op.offset, "offset", 0, _MOST)
        if isinstance(op, ListNamespacesOp):
            return await self._app._session.query(partial(self._namespaces, op=op))
        search = partial(self._search, op=op, scores=await self._scores(op))
        return await self._read(search, SearchItem, refresh=op.refresh_ttl)

    async def _scores(self, op: SearchOp) -> dict[rows.Version, float] | None:
        embed, session = self._app._registry.embed, self._app._session
        if not (embed and op.query):
            return None
        comparison = Comparison(embed, session, op.query, await embed.embed(op.query))
        folder, scores = (self._purpose, *op.namespace_prefix), {}
        for some in await session.query(lambda tx, scope: list(filing.below(tx, scope, folder))):
            stored = await session.query(partial(filing.embeddings, filed=some))
            scores.update(await comparison.scores(stored))
        return scores

    async def _read(
        self, look: Callable[[Transaction, Scope], list[Scored]], kind: type[Item], *, refresh: bool
    ) -> list[Item]:
        def work(tx: Transaction, scope: Scope) -> tuple[list[Item], list[str]]:
            found = look(tx, scope)
            if scope.caller:
                found = _note_reader(tx, scope, found)
            born = filing.first_written(tx, scope.tenant, [each.id for each, _, _ in found])
            items = [
                kind(
                    namespace=filed.folder[1:],
                    key=filed.name,
                    value=memory.content,
                    created_at=to_datetime(born[memory.id]),
                    updated_at=memory.created_at,
                    **({} if score is None else {"score": score}),
                )
                for filed, memory, score in found
            ]
            return items, [memory.id for _, memory, _ in found if memory.keep_for]

        session = self._app._session
        items, sliding = await (session.change if session.caller() else session.query)(work)
        if refresh and sliding:
            await session.change(partial(writing.touch, ids=sliding))
        return items

    def _search(
        self, tx: Transaction, scope: Scope, op: SearchOp, scores: dict[rows.Version, float] | None
    ) -> list[Scored]:
        def matching() -> Iterator[Scored]:
            for some in filing.below(tx, scope, (self._purpose, *op.namespace_prefix)):
                for filed, memory in filing.load(tx, scope.tenant, some):
                    if _has_fields(memory.content, op.filter or {}):
                        yield filed, memory, (scores or {}).get((filed.id, filed.version))

        found: Iterable[Scored] = matching()
        if scores is not None:
            found = heapq.nlargest(op.offset + op.limit, found, key=_closeness)
        return list(islice(found, op.offset, op.offset + op.limit))

    def _namespaces(self, tx: Transaction, scope: Scope, op: ListNamespacesOp) -> list[Namespace]:
        conditions = op.match_conditions or ()
        prefix = next((each.path for each in conditions if each.match_type == "prefix"), ())
        fixed = takewhile(lambda label: label != "*", prefix)
        found = (folder[1:] for folder in filing.folders(tx, scope, (self._purpose, *fixed)))
        fitting = (each for each in found if all(_fits(each, wanted) for wanted in conditions))
        return sorted({each[: op.max_depth] for each in fitting})[op.offset : op.offset + op.limit]


def _check(op: Op) -> None:
    namespace = getattr(op, "namespace", None) or getattr(op, "namespace_prefix", None)
    if isinstance(namespace, str):  # its letters would be labels, and the subject one of them
        raise Invalid('a namespace is a tuple of labels, not text: write ("users",)')
    validate_op_namespace(op)
    if isinstance(op, GetOp | PutOp) and not isinstance(op.key, str):
        raise Invalid(f"a key must be text, not {type(op.key).__name__}")
    for part in ("value", "filter"):
        if not isinstance(given := getattr(op, part, None), Mapping | None):
            raise Invalid(f"a {part} must be a dict, not {type(given).__name__}")


def _write(
    tx: Transaction, scope: Scope, notes: dict[Place, writing.Draft | None]
) -> Erasure | None:
    tenant = scope.tenant
    subjects = [rows.subject_lock(tenant, draft.subject) for draft in notes.values() if draft]
    tx.lock_names([*subjects, *(place.lock(tenant) for place in notes)])
    doomed = []
    for place, draft in notes.items():
        if draft:
            references.note_readers(tx, scope, filing.put(tx, scope, place, draft))
        else:
            doomed += filing.ids_at(tx, tenant, place)
    if not doomed:
        return None
    plan = Plan(tx, scope)
    plan.add_memories(rows.lock_heads(tx, tenant, doomed).values())
    return plan.erase(AuditStamp(_WRITER, "deleted from the store", scope.now))


def _get(tx: Transaction, scope: Scope, place: Place) -> list[Scored]:
    filed = filing.find(tx, scope, place)
    return [(*each, None) for each in filing.load(tx, scope.tenant, [filed] if filed else [])]


def _note_reader(tx: Transaction, scope: Scope, found: list[Scored]) -> list[Scored]:
    """A step may copy what it reads. So an erasure either comes first, or learns of the run."""
    heads = rows.lock_heads(tx, scope.tenant, [filed.id for filed, _, _ in found])
    kept = [each for each in found if heads[each[0].id].subject]
    references.note_readers(tx, scope, [memory for _, memory, _ in kept])
    return kept


def _closeness(scored: Scored) -> float:
    return -math.inf if scored[2] is None else scored[2]


def _fits(namespace: Namespace, condition: MatchCondition) -> bool:
    size = len(condition.path)
    if size > len(namespace):
        return False
    start = 0 if condition.match_type == "prefix" else len(namespace) - size
    pairs = zip(condition.path, namespace[start:], strict=False)
    return all(wanted in ("*", label) for wanted, label in pairs)


def _has_fields(value: Any, wanted: dict[str, Any]) -> bool:
    return isinstance(value, dict) and all(_passes(value.get(k), v) for k, v in wanted.items())


def _passes(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        if any(str(name).startswith("$") for name in wanted):
            return all(_compares(value, *comparison) for comparison in wanted.items())
        return _has_fields(value, wanted)
    if isinstance(wanted, list | tuple) and isinstance(value, list | tuple):
        return len(value) == len(wanted) and all(map(_passes, value, wanted))
    return bool(value == wanted)


def _compares(value: Any, how: str, other: Any) -> bool:
    if how in ("$eq", "$ne"):
        return bool(value == other) == (how == "$eq")
    if how not in _ORDERINGS:
        raise Invalid(f"a filter's operator is one of $eq, $ne, {', '.join(_ORDERINGS)}, not {how}")
    if (bound := _number(other)) is None:
        raise Invalid(f"a filter's {how} takes a number, not {other!r:.80}")
    number = _number(value)
    return number is not None and bool(_ORDERINGS[how](number, bound))


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
