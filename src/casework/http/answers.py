"""Turns what a route returns into a response."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_args, get_origin

from starlette.responses import Response

from casework.codec.values import to_json
from casework.erasure.responses import Kind, Quote
from casework.http.callers import Answer, Caller
from casework.http.problems import HEADERS
from casework.inbox.replies import Saved
from casework.paging import Page

T = TypeVar("T")


@dataclass(frozen=True)
class Items(Generic[T]):
    items: list[T]


@dataclass(frozen=True)
class Paged(Items[T]):
    """Pass `next` as `after` for the rest. It is null on the last page."""

    items: list[T]
    next: str | None


@dataclass(frozen=True)
class Changed:
    """`changed` is false if the request had nothing left to do."""

    changed: bool


@dataclass(frozen=True)
class Count:
    count: int


@dataclass(frozen=True)
class Presenter:
    """For one route: its return annotation, its usual status, and what its `{id}` names."""

    gives: Any
    status: int
    about: Kind | None
    #: Whether every byte of the request's body counts, even if it happens to be JSON.
    opaque_body: bool

    @property
    def model(self) -> Any:
        """The type for OpenAPI. Pydantic cannot see what a `Page` holds."""
        origin, inner = get_origin(self.gives), get_args(self.gives)
        if origin is Page:
            return Paged[inner[0]]  # type: ignore[valid-type]
        return inner[0] if origin is Answer else self.gives

    def is_answer(self, value: Any) -> bool:
        return isinstance(value, get_origin(self.gives) or self.gives)

    def saved(self, value: Any) -> Saved:
        answer = value if isinstance(value, Answer) else Answer(value, self.status)
        return Saved(answer.status, "" if answer.value is None else to_json(answer.value))

    def quotes(self, caller: Caller, value: Any) -> list[Quote]:
        if isinstance(value, Answer) and value.about:
            return [*caller.quotes, value.about]
        if self.about is None:
            return caller.quotes
        # The path's id and the answer's differ for a run that has restarted.
        things = {caller.request.path_params.get("id"), getattr(value, "id", None)}
        return [*caller.quotes, *((self.about, each) for each in things if isinstance(each, str))]

    @staticmethod
    def respond(saved: Saved, headers: dict[str, str] | None = None) -> Response:
        retry = {"Retry-After": "1"} if saved.status in (202, 503) else {}
        media_type = "application/json" if saved.body else None
        return Response(saved.body, saved.status, HEADERS | retry | (headers or {}), media_type)
