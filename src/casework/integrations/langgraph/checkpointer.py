"""LangGraph's checkpoints in casework's store, where erasure, holds and backups reach them."""

import builtins
import json
import secrets
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from casework.api.app import App
from casework.db import Transaction
from casework.erasure import receipts
from casework.erasure.plans import Plan
from casework.erasure.records import Erasure
from casework.errors import Corrupt, Invalid
from casework.integrations.langgraph import threads
from casework.integrations.langgraph.blocking import wait_for
from casework.integrations.langgraph.threads import Owner, Query, Row, Write
from casework.names import check_choice, check_name, check_optional_name
from casework.runs.audit import AuditStamp
from casework.session import Scope

#: Begins the name of a thread that `Durable` makes for one turn.
PRIVATE = "casework:"

_PAGE = 50
_Loaded = tuple[Row, dict[str, bytes], list[Write]]


class Checkpointer(BaseCheckpointSaver[str]):
    """A checkpointer whose threads are erased with their subject. It needs no workflow.

    A thread that a run has written to is also about that run's subject, is erased with that run,
    and is covered by a hold on it. `delete_thread` is an erasure, and leaves a receipt.

    Args:
        app: The app whose store and tenant it uses.
        subject: From a thread's id to whom it is about, or `None`. By default it is the id itself.
        serde: As for LangGraph's other checkpointers.

    Raises:
        Invalid: An argument is malformed.
    """

    def __init__(
        self,
        app: App,
        *,
        subject: Callable[[str], str | None] = str,
        serde: SerializerProtocol | None = None,
    ) -> None:
        if not isinstance(app, App):
            raise Invalid(f"Checkpointer takes the App, not {type(app).__name__}")
        if not callable(subject):
            raise Invalid("subject must be a function from a thread's id to whom it is about")
        super().__init__(serde=serde)
        self._app, self._subject = app, subject

    def _owner(self, thread_id: Any) -> Owner:
        if (name := _name(thread_id)).startswith(PRIVATE):
            return Owner(name, None, private=True)
        subject = check_optional_name(self._subject(name), "the thread's subject")
        return Owner(name, subject, private=False)

    def _dump(self, value: Any) -> bytes:
        kind, data = self.serde.dumps_typed(value)
        return kind.encode() + b"\0" + data

    def _load(self, stored: bytes) -> Any:
        kind, separator, data = bytes(stored).partition(b"\0")
        if not separator:
            raise Corrupt("a checkpoint is unreadable", row="a checkpoint")
        return self.serde.loads_typed((kind.decode(), data))

    def get_next_version(self, current: str | None, channel: None) -> str:
        # The random part keeps apart the values of two branches from one checkpoint.
        number = int(str(current or 0).partition(".")[0])
        return f"{number + 1:016}.{secrets.token_hex(8)}"

    # Reading

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        name, namespace = _place(config)
        found, _ = await self._page(Query(name, namespace, get_checkpoint_id(config)), None, 1, {})
        return self._tuple(*found[0]) if found else None

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        given = config["configurable"] if config else {}
        query = Query(
            _name(given["thread_id"]) if "thread_id" in given else None,
            given.get("checkpoint_ns"),
            given.get("checkpoint_id"),
            get_checkpoint_id(before) if before else None,
        )
        left, after, size = float("inf") if limit is None else limit, None, 2
        while left > 0:
            found, after = await self._page(query, after, size, filter or {})
            for each in found[: int(min(left, size))]:
                yield self._tuple(*each)
            if after is None:
                return
            left, size = left - len(found), min(2 * size, _PAGE)  # most readers want only a few

    async def _page(
        self, query: Query, after: Row | None, size: int, filter: dict[str, Any]
    ) -> tuple[builtins.list[_Loaded], Row | None]:
        """Those of the next `size` that pass the filter, and where to go on."""

        def passes(row: Row) -> bool:
            metadata = self._load(row.metadata) if filter else {}
            return all(metadata.get(key) == value for key, value in filter.items())

        def read(tx: Transaction, scope: Scope) -> tuple[builtins.list[_Loaded], Row | None]:
            rows = threads.page(tx, scope, query, after, size)
            found = [(row, *threads.contents(tx, scope, row)) for row in rows if passes(row)]
            return found, rows[-1] if len(rows) == size else None

        return await self._app._session.query(read)

    def _tuple(
        self, row: Row, values: dict[str, bytes], writes: builtins.list[Write]
    ) -> CheckpointTuple:
        checkpoint = self._load(row.body)
        checkpoint["channel_values"] = {name: self._load(body) for name, body in values.items()}
        return CheckpointTuple(
            _config(row.name, row.namespace, row.id),
            checkpoint,
            self._load(row.metadata),
            _config(row.name, row.namespace, row.parent_id) if row.parent_id else None,
            [(each.task_id, each.channel, self._load(each.body)) for each in writes],
        )

    # Writing

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        name, namespace = _place(config)
        metadata, held = get_checkpoint_metadata(config, metadata), checkpoint["channel_values"]
        versions = {channel: str(each) for channel, each in checkpoint["channel_versions"].items()}
        row = Row(
            *("", name, namespace, checkpoint["id"], get_checkpoint_id(config)),
            json.dumps(versions),
            self._dump(metadata),
            self._dump({**checkpoint, "channel_values": {}}),
        )
        values = [
            (channel, str(version), self._dump(held[channel]))
            for channel, version in new_versions.items()
            if channel in held
        ]
        run = str(metadata["run_id"]) if metadata.get("run_id") else None
        owner = self._owner(name)
        put = partial(threads.put, owner=owner, row=row, graph_run=run, values=values)
        await self._app._session.change(put)
        return _config(name, namespace, row.id)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        name, namespace = _place(config)
        listed = [
            Write(
                task_path, task_id, WRITES_IDX_MAP.get(channel, place), channel, self._dump(value)
            )
            for place, (channel, value) in enumerate(writes)
        ]
        owner, id = self._owner(name), config["configurable"]["checkpoint_id"]
        put = partial(threads.put_writes, owner=owner, namespace=namespace, id=id, writes=listed)
        await self._app._session.change(put)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = _name(source_thread_id), self._owner(target_thread_id)
        await self._app._session.change(partial(threads.copy, source=source, target=target))

    # Removing

    async def adelete_thread(self, thread_id: str) -> None:
        await self.aprune([thread_id], strategy="delete")

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        whole = check_choice(strategy, ("keep_latest", "delete"), "strategy") == "delete"
        names = sorted(map(_name, thread_ids))

        def needs_parent(metadata: bytes) -> bool:
            return bool(self._load(metadata).get("counters_since_delta_snapshot"))

        def prune(tx: Transaction, scope: Scope) -> Erasure | None:
            ids = [each for name in names if (each := threads.find(tx, scope, name, lock=True))]
            plan = _plan(tx, scope, ids)
            if whole:
                return plan.erase(AuditStamp("langgraph", None, scope.now)) if ids else None
            for each in ids:
                threads.remove(tx, scope, each, threads.superseded(tx, scope, each, needs_parent))
            return None

        if receipt := await self._app._session.change(prune):
            await receipts.scrubbed(self._app._session, receipt)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        def delete(tx: Transaction, scope: Scope) -> None:
            found = threads.of_graph_runs(tx, scope, [*map(str, run_ids)])
            _plan(tx, scope, [*found])
            for thread_id, doomed in found.items():
                threads.remove(tx, scope, thread_id, doomed)

        await self._app._session.change(delete)

    # The same, for blocking code

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return wait_for(self._app, self.aget_tuple(config))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        async def listed() -> builtins.list[CheckpointTuple]:
            return [each async for each in self.alist(config, **options)]

        return iter(wait_for(self._app, listed()))

    def put(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return wait_for(self._app, self.aput(*args, **kwargs))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        wait_for(self._app, self.aput_writes(config, writes, task_id, task_path))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        wait_for(self._app, self.acopy_thread(source_thread_id, target_thread_id))

    def delete_thread(self, thread_id: str) -> None:
        wait_for(self._app, self.adelete_thread(thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        wait_for(self._app, self.aprune(thread_ids, strategy=strategy))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        wait_for(self._app, self.adelete_for_runs(run_ids))


def _plan(tx: Transaction, scope: Scope, thread_ids: list[str]) -> Plan:
    """Raises `OnHold` for a thread that a held run has written to."""
    plan = Plan(tx, scope)
    plan.add_threads(thread_ids)
    plan.preview()
    return plan


def _name(thread_id: Any) -> str:
    return check_name(str(thread_id), "the thread's id")


def _place(config: RunnableConfig) -> tuple[str, str]:
    given = config["configurable"]
    return _name(given["thread_id"]), given.get("checkpoint_ns") or ""


def _config(name: str, namespace: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": name, "checkpoint_ns": namespace, "checkpoint_id": id}}
