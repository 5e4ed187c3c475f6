"""What a step or an effect can be made to wait for: a person's approval, and locks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from casework.clock import Duration, from_duration
from casework.errors import Invalid
from casework.names import MAX_NOTE_BYTES, check_name, check_names
from casework.runs.locks import Shared

Names = str | Shared | Iterable[str | Shared]
Locks = Names | Callable[..., Names]


@dataclass(frozen=True, init=False)
class Approval:
    """Has a second person approve each call of an effect, with exactly its arguments.

    Args:
        roles: The approver needs one of these. With none, anyone but the run's starter may.
        when: Whether a call needs approval, or a function of its arguments that says so.
        summary: The task's text, or a function of the arguments that gives it.
        due: After so long without a decision, the call is denied.

    Raises:
        Invalid: An argument is malformed.
    """

    roles: tuple[str, ...]
    when: bool | Callable[..., bool]
    summary: str | Callable[..., str] | None
    due: Duration | None

    def __init__(
        self,
        *,
        roles: Iterable[str] = (),
        when: bool | Callable[..., bool] = True,
        summary: str | Callable[..., str] | None = None,
        due: Duration | None = None,
    ) -> None:
        if not (isinstance(when, bool) or callable(when)):
            raise Invalid("when must be True, False or a function of the effect's arguments")
        if not (summary is None or callable(summary)):
            check_name(summary, "the summary", MAX_NOTE_BYTES)
        if due is not None:
            from_duration(due, "due")
        vars(self).update(roles=check_names(roles, "roles"), when=when, summary=summary, due=due)
