"""Running a sweep as a series of small transactions, and adding up their reports."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Generic, TypeVar

from casework.codec import Shape
from casework.session import Operation, Session

Report = TypeVar("Report")


@dataclass(frozen=True)
class Portion(Generic[Report]):
    swept: Report
    #: Where the next portion starts, so that skipped rows cannot fill every portion.
    next: tuple[Any, ...] | None


async def sweep_all(
    session: Session,
    name: str,
    sweep: Callable[..., Portion[Report]],
    report: type[Report],
    at: datetime | None,
) -> Report:
    """Calls `sweep(tx, scope, after=...)` until it is done, and sums the reports' fields."""
    total, after, returns = vars(report()), None, Shape(Portion | report)
    while True:
        portion = await session.write(
            Operation(name, {}, returns, partial(sweep, after=after), at=at)
        )
        total = {field: so_far + getattr(portion.swept, field) for field, so_far in total.items()}
        if (after := portion.next) is None:
            return report(**total)
