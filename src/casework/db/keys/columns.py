"""Which columns hold content, and whose it is. With a key store, all of it is encrypted."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from casework.db.transaction import Table

#: Says which keys encrypt each thing's content. A key may be listed for several.
BINDINGS = Table.of("content_keys", "tenant kind id part key was_clear")

NO_TASK = (
    b'{"summary":"(erased)","proposal":null,"evidence":null,"confidence":null,"cost":null,'
    b'"type":null}'
)
#: What erased content is replaced with. Encrypted values name theirs by its place here.
BLANKS = (None, b"null", b"[]", NO_TASK, b"", "")


class Owner(NamedTuple):
    """What can be erased by itself. A `part` goes with the whole, and may go alone."""

    tenant: str
    kind: str
    id: str
    part: str = ""


class Content(NamedTuple):
    #: The kind of its owner, the columns that name that, and the one that names the part.
    kind: str
    id: str
    #: The columns that identify a row.
    row: str
    #: Each encrypted column, with its blank.
    columns: Mapping[str, Any]
    part: str = ""
    #: What a value is bound to, where `row` is a position, which an import changes.
    identity: str = ""

    @property
    def identifying(self) -> list[str]:
        return (self.identity or self.row).split()

    @property
    def naming(self) -> list[str]:
        return ["tenant", *self.id.split(), *self.part.split()]

    def owner(self, values: Mapping[str, Any]) -> Owner:
        id = name_of(*(values[column] for column in self.id.split()))
        return Owner(values["tenant"], self.kind, id, str(values[self.part]) if self.part else "")


def name_of(*parts: str) -> str:
    """One name for a thing that several columns identify."""
    if len(parts) == 1:
        return parts[0]
    return sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()


def _of_run(row: str, **columns: Any) -> Content:
    return Content("run", "run_id", row, columns)


def _by_position(content: Content) -> Content:
    return content._replace(row="position", identity=content.row)


def _of_thread(row: str, *columns: str) -> Content:
    return Content(
        "thread", "thread_id", f"tenant thread_id namespace {row}", dict.fromkeys(columns, b"")
    )


ENCRYPTED = {
    "runs": Content(
        "run", "id", "tenant id", {"pause_reason": None, "detail": None, "progress": None}
    ),
    "journal": _of_run("tenant run_id seq", salt=None, body=None),
    "mailbox": _by_position(_of_run("tenant run_id kind call", body=None)),
    "operations": _of_run("tenant run_id call", content=b"null"),
    "chunks": _of_run("tenant run_id position", body=b"null"),
    "event_waits": _by_position(_of_run("tenant run_id call", keys=b"[]")),
    "locks": _of_run("tenant run_id call name", label=None),
    "updates": _of_run("tenant line_id id", digest=None, reply=None),
    "cancellations": _by_position(_of_run("tenant run_id origin", reason=None)),
    "events": _by_position(
        Content("event", "source id", "tenant source id", {"keys": b"[]", "payload": b"null"})
    ),
    "tasks": _by_position(
        Content("task", "id", "tenant id", {"content": NO_TASK, "decision": None})
    ),
    "cases": Content("case", "id", "tenant id", {"state": b"null"}),
    "case_attachments": _by_position(
        Content("case", "case_id", "tenant case_id digest", {"data": b""}, part="digest")
    ),
    "case_history": Content(
        "case", "case_id", "tenant case_id id", {"activity": "", "attributes": b"null"}
    ),
    "deadlines": Content(
        "case", "case_id", "tenant case_id name", {"note": None, "later_accounts": None}
    ),
    "inbox": Content("response", "scope id", "tenant scope id", {"digest": None, "response": None}),
    "checkpoints": _of_thread("id", "metadata", "body"),
    "checkpoint_values": _of_thread("channel version", "body"),
    "checkpoint_writes": _of_thread("checkpoint_id task place", "body"),
    "memory_versions": Content(
        "memory",
        "id",
        "tenant id version",
        {"digest": "", "provenance": b"null", "content": b"null"}
        | {"embedding": None, "embedded": None},
        part="version",
    ),
}

#: Content that the database must compare, and that so stays readable until it is erased.
READABLE = {
    "runs": "label search subject tags",
    "run_tags": "name value",
    "locks": "name",
    "external_ids": "external_id",
    "case_keys": "value",
    "case_attachments": "digest",
    "case_history": "id",
    "memories": "subject purpose folder name",
    "threads": "name",
    "subjects": "digest name",
    "erasure_waits": "digests",
}
