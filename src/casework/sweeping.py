"""A sweep goes through what is due in small transactions, and adds up what they did."""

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
    #: Where the next one starts, so that rows which are passed over cannot fill every one.
    next: tuple[Any, ...] | None


async def sweep_all(
    session: Session,
    name: str,
    sweep: Callable[..., Portion[Report]],
    report: type[Report],
    at: datetime | None,
) -> Report:
    """`sweep` takes a transaction, a scope and `after`. Each field of a report can be added."""
    total, after, returns = vars(report()), None, Shape(Portion | report)
    while True:
        portion = await session.write(
            Operation(name, {}, returns, partial(sweep, after=after), at=at)
        )
        total = {field: so_far + getattr(portion.swept, field) for field, so_far in total.items()}
        if (after := portion.next) is None:
            return report(**total)
