"""A run's tags. Its row has them as JSON, to show and to pass on; a table finds runs by them."""

import json
from collections.abc import Iterable, Mapping

from casework import codec
from casework.db import Table, Transaction
from casework.errors import Corrupt, Invalid
from casework.journal.rows import RunRow
from casework.names import check_name

MAX_TAGS = 20

_TAGS = Table.of("run_tags", "tenant run_id name value")


def check_tags(tags: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(tags, Mapping):
        raise Invalid(f"tags must be a mapping from names to text, not {type(tags).__name__}")
    if len(tags) > MAX_TAGS:
        raise Invalid(f"there are {len(tags):,} tags; the limit is {MAX_TAGS}")
    checked = {}
    for name, value in tags.items():
        if "=" in check_name(name, "a tag's name", 100):
            raise Invalid(f"a tag's name cannot hold '=', and {name!r} does")
        checked[str.__str__(name)] = check_name(value, f"the tag {name}")
    return checked


def from_pairs(pairs: Iterable[str] | None) -> dict[str, str] | None:
    """Reads tags that are written as `name=value`, on a command line or in a query."""
    tags: dict[str, str] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not equals:
            raise Invalid(f"{name!r:.100} is not a tag such as customer=c1")
        if tags.setdefault(name, value) != value:
            raise Invalid(f"the tag {name:.100} is given twice, and a run has one value for it")
    return tags or None


def stored(tags: Mapping[str, str]) -> str | None:
    return json.dumps(check_tags(tags), ensure_ascii=False, sort_keys=True) if tags != {} else None


def of_run(row: RunRow) -> dict[str, str]:
    tags = codec.parse(row.tags, f"run {row.id}") if row.tags else {}
    if type(tags) is not dict:
        raise Corrupt(f"run {row.id} has unreadable tags", row=f"run {row.id}")
    return tags


def index(tx: Transaction, row: RunRow) -> None:
    for name, value in of_run(row).items():
        tx.insert(_TAGS, (row.tenant, row.id, name, value))
