"""Who performs an action and why, for the audit trail."""

import getpass
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from casework import codec
from casework.errors import Invalid
from casework.journal.records import OperatorRecord
from casework.names import MAX_NOTE_BYTES, check_name, check_optional_name

R = TypeVar("R", bound=OperatorRecord)


@dataclass(frozen=True)
class AuditStamp:
    """Who acts, why and when."""

    by: str
    reason: str | None
    now: int

    def record(self, cls: type[R], **facts: Any) -> R:
        return cls(self.now, body=codec.dump({"reason": self.reason}), by=self.by, **facts)


class Attribution(NamedTuple):
    """Who acts and why, as checked. `by` defaults to the name of the system user."""

    by: str
    reason: str | None

    @classmethod
    def of(cls, by: str | None, reason: str | None) -> "Attribution":
        try:
            who = getpass.getuser() if by is None else by
        except (KeyError, OSError):
            raise Invalid("this process has no user name: say who acts, with by") from None
        return cls(check_name(who, "by"), check_optional_name(reason, "the reason", MAX_NOTE_BYTES))

    def at(self, now: int) -> AuditStamp:
        return AuditStamp(self.by, self.reason, now)
