"""`app.batches`: starts one run for each item of a stream, a limited number at a time."""

import asyncio
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from heapq import nsmallest
from typing import Any, TypeVar

from casework.batches import store
from casework.batches.records import BatchReport
from casework.batches.store import MAX_LISTED, Refusal
from casework.batches.window import Window
from casework.codec.secrets import masked
from casework.engine.definitions.registry import Registry
from casework.errors import CaseworkError, Invalid
from casework.names import check_count, check_name, storable
from casework.runs.starting import Launch, Start
from casework.session import AppSession, Scope

T = TypeVar("T")

_MAX_IN_ONE_COMMIT = 100
_NOT_STORED = "the reason is not stored: run the batch again to see it"


class Batches:
    """One workflow over a stream of keyed items, one run each."""

    def __init__(self, session: AppSession, registry: Registry) -> None:
        self._session, self._registry = session, registry

    async def run(
        self,
        workflow: Callable[..., Any] | str,
        items: Iterable[T] | AsyncIterable[T],
        *,
        id: str,
        key: Callable[[T], str],
        concurrency: int = 100,
    ) -> BatchReport:
        """Starts a run for each item, and returns when none can move.

        Workers do the work. To resume, call it again with the same id and all of the items.

        Args:
            workflow: The workflow, its name, or the name of a published graph.
            items: The inputs, as any iterable, sync or async. It is read as it is needed.
            id: The batch's name, of your own choosing.
            key: Gives an item's run key. An item whose key has a run keeps that run.
            concurrency: The most items that move at once.

        Returns:
            Where the items stand. One that fails or is invalid raises nothing, and is listed here.

        Raises:
            Conflict: The id belongs to a batch of another workflow.
            NotFound: There is no such workflow.
        """
        if not callable(key):
            raise Invalid("key must be a function that gives an item's key")
        return await self._run(workflow, items, id, key, lambda item: item, concurrency)

    async def report(self, id: str) -> BatchReport:
        """Looks at a batch from anywhere, and starts nothing.

        Args:
            id: The batch's name, of your own choosing.

        Returns:
            Where its items stand now. Why one was invalid, only `run` can say.

        Raises:
            NotFound: There is no such batch.
        """
        check_name(id, "the batch id")
        return await self._session.query(lambda tx, scope: store.report(tx, scope.tenant, id))

    async def _resolve(
        self, wanted: Callable[..., Any] | str
    ) -> tuple[str, Callable[[Any], Launch]]:
        """All items of a graph's batch start from the revision that is active now."""
        registry = self._registry
        if isinstance(wanted, str) and not registry.has(wanted):
            pin = partial(registry.pin_graph, check_name(wanted, "the workflow's name"))
            if pinned := await self._session.query(pin):
                return wanted, partial(registry.launch_graph, pinned)
        definition = registry.workflow(wanted)
        return definition.name, definition.launch

    async def _run(
        self,
        workflow: Callable[..., Any] | str,
        items: Iterable[T] | AsyncIterable[T],
        batch_id: str,
        key: Callable[[T], str],
        input: Callable[[T], Any],
        concurrency: int,
        *,
        place: Callable[[T], str] | None = None,
        progress: Callable[[int], None] = lambda _: None,
    ) -> BatchReport:
        """As `run`, for the command line: `input` converts a file's row, and `place` names it."""
        (workflow, launch), database = await self._resolve(workflow), self._session.database
        check_name(batch_id, "the batch id")
        check_count(concurrency, "concurrency", 1, 10_000)
        if isinstance(items, str | bytes | Mapping) or not isinstance(
            items, Iterable | AsyncIterable
        ):
            raise Invalid(f"items must be a list or a stream of items, not {type(items).__name__}")
        scan = await self._session.change(
            lambda tx, scope: store.begin(tx, scope, batch_id, workflow)
        )

        def entry(number: int, item: T) -> Start | Refusal:
            name = place(item) if place else f"item {number}"
            made = _entry(self._session.scope(), launch, item, name, key, input)
            return reasons.withhold(made) if isinstance(made, Refusal) else made

        reasons = _Reasons()
        stream, window = _ReadAhead(items, entry, concurrency), Window(self._session, scan)
        try:
            with database.listening(window.on_notification):
                while entries := await stream.take(concurrency - len(window.runs)):
                    admit = partial(store.admit, scan=scan, entries=entries)
                    window.add(await database.write(admit))
                    await window.shrink_to(concurrency - 1)
                    progress(stream.taken - len(window.runs))
                await database.write(lambda tx: store.finish(tx, scan))
                await window.wait_until_idle()
        finally:
            stream.close()
        return reasons.added_to(await self.report(batch_id))


def _entry(
    scope: Scope,
    launch: Callable[[Any], Launch],
    item: T,
    name: str,
    key: Callable[[T], str],
    input: Callable[[T], Any],
) -> Start | Refusal:
    try:
        name = check_name(key(item), "the key")
        return Start(scope, launch(input(item)), key=name)
    except CaseworkError as error:
        return Refusal(name, str(error))
    except Exception as error:  # from the user's key=, case= or validators
        return Refusal(name, f"{type(error).__name__}: {error}")


class _Reasons:
    """Keeps in memory why items were invalid, for the caller's report.

    A reason can quote its item, and erasure could not find it in the store, since it has no run.
    """

    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}

    def withhold(self, refusal: Refusal) -> Refusal:
        """Notes its reason, and returns what may be stored."""
        self._by_name.setdefault(refusal.name, storable(masked(refusal.reason)))
        if len(self._by_name) > 2 * MAX_LISTED:  # a report lists the first names only
            self._by_name = dict(nsmallest(MAX_LISTED, self._by_name.items()))
        return refusal._replace(reason=_NOT_STORED)

    def added_to(self, report: BatchReport) -> BatchReport:
        invalid = {name: self._by_name.get(name, stored) for name, stored in report.invalid.items()}
        return replace(report, invalid=invalid)


class _ReadAhead:
    """Reads the stream in its own task, so that items can start while the next is awaited."""

    def __init__(
        self,
        items: Iterable[T] | AsyncIterable[T],
        entry: Callable[[int, T], Start | Refusal],
        concurrency: int,
    ) -> None:
        self.taken = 0
        self._ended = False
        self._queue: asyncio.Queue[Start | Refusal | None] = asyncio.Queue(
            min(concurrency, _MAX_IN_ONE_COMMIT)
        )
        self._error: BaseException | None = None
        self._task = asyncio.create_task(self._read(items, entry))

    async def _read(
        self, items: Iterable[T] | AsyncIterable[T], entry: Callable[[int, T], Start | Refusal]
    ) -> None:
        try:
            if isinstance(items, AsyncIterable):
                number = 0
                async for item in items:
                    await self._queue.put(entry(number := number + 1, item))
            else:
                for number, item in enumerate(items, 1):
                    await self._queue.put(entry(number, item))
        except (Exception, asyncio.CancelledError) as error:
            if self._ended:
                raise
            self._error = error
        await self._queue.put(None)

    async def take(self, most: int) -> list[Start | Refusal]:
        """Empty at the stream's end. The stream's error is raised after the items before it."""
        entries: list[Start | Refusal] = []
        while not self._ended and len(entries) < most and not (entries and self._queue.empty()):
            if (entry := await self._queue.get()) is None:
                self._ended = True
            else:
                entries.append(entry)
        if self._error and not entries:
            raise self._error
        self.taken += len(entries)
        return entries

    def close(self) -> None:
        self._ended = True
        self._task.cancel()
