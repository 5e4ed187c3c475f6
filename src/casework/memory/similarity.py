"""Comparing a query with stored embeddings, of which some may be missing or another model's.

A function does not say which model is behind it. So embeddings carry a label of the process that
made them, and a label is trusted once a few of its texts have given the same vectors again.
"""

import asyncio
import logging
import time
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from casework import codec
from casework.db import Transaction
from casework.memory import embedding, indexing
from casework.memory.embedding import Embedder
from casework.memory.rows import Version
from casework.session import AppSession, Scope

logger = logging.getLogger("casework.memory")

#: Of `memory_versions v`, for a `Stored`.
COLUMNS = "v.created_at, v.id, v.version, v.embedder, v.embedding"

_WITNESSES = 5
_REFUSAL_SECONDS = 300
_MOST_REMEMBERED = 10_000


class Stored(NamedTuple):
    created_at: int
    id: str
    version: int
    label: str | None
    vector: bytes | None

    @property
    def key(self) -> Version:
        return self.id, self.version


class Comparison:
    """`direction` is the embedding of `query`."""

    def __init__(
        self, embedder: Embedder, session: AppSession, query: str, direction: bytes
    ) -> None:
        self._embedder, self._app_session = embedder, session
        self._query, self._direction = query, direction
        self._tenant = session.tenant()
        self._fresh: dict[Version, bytes | None] = {}

    async def scores(self, stored: list[Stored]) -> dict[Version, float]:
        """Scores memories by similarity, except those with no text or that cannot be embedded."""
        for memo in (self._embedder.witnesses, self._embedder.refusals):
            if len(memo) > _MOST_REMEMBERED:
                memo.clear()
        self._fresh = {}
        groups: defaultdict[str | None, list[Stored]] = defaultdict(list)
        for each in sorted(stored, key=lambda each: each[:3]):
            if len(each.vector or b"") == len(self._direction):
                groups[each.label].append(each)
        sound = {
            label: group for label, group in groups.items() if await self._is_sound(label, group)
        }
        await self._merge(sound)
        vectors = {each.key: each.vector or b"" for group in sound.values() for each in group}
        for each in stored:
            if each.key not in vectors and (vector := await self._embed(each)):
                vectors[each.key] = vector
                label = self._embedder.label
                await self._app_session.change(
                    partial(_keep, key=each.key, label=label, vector=vector)
                )
        scores = await asyncio.to_thread(
            embedding.similarities, self._direction, [*vectors.values()]
        )
        return dict(zip(vectors, scores, strict=True))

    async def _is_sound(self, label: str | None, group: list[Stored]) -> bool:
        if label == self._embedder.label:
            return True
        # Format 1 has no labels, so what holds for some of its vectors says nothing of others.
        agreed = set(self._embedder.witnesses.get(label, ()) if label else ())
        untried = [each for each in group if (self._tenant, *each.key) not in agreed]
        wanted = min(_WITNESSES - len(agreed), len(untried))
        for turn in range(wanted):  # from the oldest to the newest
            witness = untried[turn * (len(untried) - 1) // max(wanted - 1, 1)]
            if vector := await self._embed(witness):
                if not embedding.are_alike(vector, witness.vector or b""):
                    self._embedder.witnesses.pop(label or "", None)
                    return False
                agreed.add((self._tenant, *witness.key))
        if label:
            self._embedder.witnesses[label] = agreed
        return bool(agreed)

    async def _merge(self, sound: dict[str | None, list[Stored]]) -> None:
        """Gives those that were just tested one label, so that the next process tests fewer."""
        labels = filter(None, sound)
        common = max(labels, key=lambda label: len(sound[label]), default=self._embedder.label)
        for label, group in sound.items():
            if label != common and any(each.key in self._fresh for each in group):
                ids = [each.id for each in group]
                await self._app_session.change(partial(_relabel, ids=ids, old=label, new=common))

    async def _embed(self, stored: Stored) -> bytes | None:
        refused = self._embedder.refusals.get((self._tenant, *stored.key))
        if stored.key not in self._fresh and (refused is None or refused < time.monotonic()):
            text = await self._app_session.query(partial(_text, key=stored.key))
            self._fresh[stored.key] = await self._unless_refused(stored, text) if text else None
        return self._fresh.get(stored.key)

    async def _unless_refused(self, stored: Stored, text: str) -> bytes | None:
        for _ in range(2):
            try:
                vector = await self._embedder.embed(text)
            except Exception as error:
                problem = type(error).__name__  # its message may quote the memory
            else:
                if len(vector) == len(self._direction):
                    return vector
                problem = "another length"
            # If the query fails now too, the model is away, and a partial answer would be wrong.
            await self._embedder.embed(self._query)
        logger.warning("the embed function refuses memory %r (%s)", stored.id, problem)
        self._embedder.refusals[self._tenant, *stored.key] = time.monotonic() + _REFUSAL_SECONDS
        return None


def _text(tx: Transaction, scope: Scope, key: Version) -> str:
    sql = (
        "SELECT embedded, content FROM memory_versions WHERE tenant = ? AND id = ? AND version = ?"
    )
    if not (found := tx.one(sql, scope.tenant, *key)):
        return ""
    part, content = found
    return indexing.text_of(content, key[0]) if part is None else codec.load(part, "a memory")


def _keep(tx: Transaction, scope: Scope, key: Version, label: str, vector: bytes) -> None:
    """Saves an embedding. It is an UPDATE, so it cannot revive a memory erased meanwhile."""
    tx.execute(
        "UPDATE memory_versions SET embedding = ?, embedder = ?"
        " WHERE tenant = ? AND id = ? AND version = ? AND superseded_at IS NULL",
        *(vector, label, scope.tenant, *key),
    )


def _relabel(tx: Transaction, scope: Scope, ids: list[str], old: str | None, new: str) -> None:
    tx.among(
        "UPDATE memory_versions SET embedder = ? WHERE tenant = ? AND embedding IS NOT NULL"
        " AND coalesce(embedder, '') = ? AND id IN ({})",
        (new, scope.tenant, old or ""),
        ids,
    )
