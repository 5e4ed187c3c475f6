"""What the bodies and queries of several routes have in common."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Query
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict

from casework.paging import MAX_PAGE
from casework.runs.limits import Limits

T = TypeVar("T")


def _instant(given: Any) -> Any:
    """Pydantic would take "30" for half a minute into 1970."""
    return datetime.fromisoformat(given) if isinstance(given, str) else given


Instant = Annotated[datetime, BeforeValidator(_instant)]
Seconds = Annotated[float, Field(ge=0, description="Seconds.")]
When = Annotated[Instant | float, Field(description="An instant, or seconds from now.")]
Amount = Annotated[Decimal, Strict(False)]
# Refused at once: a body has room for enough members to keep the server busy for minutes.
Some = Annotated[list[T], Field(max_length=1000)]
Keys = Annotated[
    dict[str, str] | Some[Annotated[tuple[str, str], Strict(False)]],
    Field(description="Business keys: an object, or pairs when a namespace repeats."),
]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
After = Annotated[str | None, Query(description="The `next` of the page before.")]


class Body(BaseModel):
    """An unknown member is refused: it may be a misspelt option, or a claim to be somebody."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Why(Body):
    reason: str | None = None


NO_REASON = Why()


class GivenLimits(Body):
    deadline: When | None = None
    attempts: int | None = None
    concurrency: int | None = None
    depth: int | None = None
    descendants: int | None = None
    spend: Amount | None = None
    ceiling: Literal["none", "read_only", "mutating"] | None = None
    tree_attempts: int | None = None
    tree_spend: Amount | None = None


def limits_of(given: GivenLimits | None) -> Limits | None:
    return None if given is None else Limits(**vars(given))
