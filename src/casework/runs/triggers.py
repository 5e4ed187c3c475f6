"""`app.on`: a run for each change of a kind. Its start commits with a checkpoint of the feed."""

import logging
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import NamedTuple

from casework.clock import Clock
from casework.db import Database, Transaction
from casework.feed import log as feed
from casework.feed.records import Change
from casework.runs import starting
from casework.runs.starting import Launch, Start
from casework.session import Scope

logger = logging.getLogger("casework.worker")

_PREFIX = "app.on "
_KEY = re.compile(rf"({re.escape(_PREFIX)}.*) ([0-9]{{1,18}})")
_CHANGES_AT_ONCE = 100


class Trigger(NamedTuple):
    tenant: str
    kind: str
    workflow: str
    launch: Callable[[Change], Launch]

    @property
    def name(self) -> str:
        """Of its checkpoint. Its runs are started by this name, and their keys begin with it."""
        return f"{_PREFIX}{self.kind} {self.workflow[:100]}"


async def enrol(database: Database, triggers: Collection[Trigger]) -> None:
    """Has those that are new to the store count from now."""

    def new(tx: Transaction) -> list[Trigger]:
        return [
            each for each in triggers if not feed.checkpoint(tx, each.tenant, each.name).version
        ]

    for trigger in await database.read(new) if triggers else ():
        while await database.write(partial(_begin, trigger=trigger)):
            pass


def _begin(tx: Transaction, trigger: Trigger) -> bool:
    """Returns whether older changes remain to be numbered first."""
    tenant, more = trigger.tenant, feed.number(tx, trigger.tenant)
    if not (more or feed.checkpoint(tx, tenant, trigger.name).version):
        feed.save(tx, tenant, trigger.name, feed.head(tx, tenant), 0)
    return more


def behind(tx: Transaction, triggers: Iterable[Trigger]) -> list[Trigger]:
    return [
        each
        for each in triggers
        if (saved := feed.checkpoint(tx, each.tenant, each.name)).version
        and (feed.has_news(tx, each.tenant) or saved.position < feed.head(tx, each.tenant))
    ]


async def fire(database: Database, triggers: Collection[Trigger], clock: Clock) -> None:
    due = await database.read(lambda tx: behind(tx, triggers)) if triggers else []
    while due:  # in turn, so that a backlog of one holds up no other
        due = [
            each
            for each in due
            if await database.write(partial(_advance, trigger=each, now=clock()))
        ]


def _advance(tx: Transaction, trigger: Trigger, now: int) -> bool:
    """Handles some changes, under the feed's lock. Returns whether more remain."""
    tenant, more = trigger.tenant, feed.number(tx, trigger.tenant)
    saved = feed.checkpoint(tx, tenant, trigger.name)
    changes = feed.read(tx, tenant, saved.position, [trigger.kind], _CHANGES_AT_ONCE)
    if not tx.one("SELECT 1 FROM copies WHERE tenant = ?", tenant):  # the original reacts
        for change in changes:
            if not _stems_from(tx, trigger, change.position):
                _start(tx, trigger, change, now)
    feed.save(tx, tenant, trigger.name, changes.cursor, saved.version)
    return more or len(changes) == _CHANGES_AT_ONCE


def _start(tx: Transaction, trigger: Trigger, change: Change, now: int) -> None:
    key = f"{trigger.name} {change.position}"
    try:
        launch = trigger.launch(change)
    except Exception as error:  # from its `case=`: one change must not hold up all later ones
        logger.error("%s cannot be started: %s", key, type(error).__name__)
        return
    if starting.run_of_key(tx, trigger.tenant, key) is None:
        scope = Scope.at(trigger.tenant, now)
        starting.start_one(tx, Start(scope, launch, key=key, by=trigger.name))


def _stems_from(tx: Transaction, trigger: Trigger, position: int) -> bool:
    """Whether the trigger caused this change, also by way of another, with which it would loop."""
    while (origin := _origin(tx, trigger.tenant, position)) and origin[0] != trigger.name:
        if origin[1] >= position:
            return False
        position = origin[1]
    return origin is not None


def _origin(tx: Transaction, tenant: str, position: int) -> tuple[str, int] | None:
    """The trigger that started the tree of runs in which a change happened, and for which one."""
    sql = "SELECT kind, id FROM changes WHERE tenant = ? AND position = ?"
    kind, thing = tx.one(sql, tenant, position) or ("", "")
    if kind.startswith("task."):
        sql = "SELECT run_id FROM tasks WHERE tenant = ? AND id = ?"
        (thing,) = tx.one(sql, tenant, thing) or (None,)
    elif not kind.startswith("run."):
        return None
    key = None
    while thing:
        sql = "SELECT parent_id, key FROM runs WHERE tenant = ? AND id = ?"
        thing, key = tx.one(sql, tenant, thing) or (None, None)
    found = _KEY.fullmatch(key or "")
    return (found[1], int(found[2])) if found else None


def skip_all(tx: Transaction, tenant: str) -> None:
    """Has the tenant's triggers pass over all that has happened so far."""
    names = tx.all("SELECT name FROM feed_checkpoints WHERE tenant = ?", tenant)
    for name in [name for (name,) in names if name.startswith(_PREFIX)]:
        while feed.number(tx, tenant):
            pass
        version = feed.checkpoint(tx, tenant, name).version
        feed.save(tx, tenant, name, feed.head(tx, tenant), version)
