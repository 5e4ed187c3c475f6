"""What a route returns, as a response."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_origin

from starlette.responses import Response

from casework.codec.values import to_json
from casework.erasure.records import Erasure
from casework.erasure.responses import Kind, Quote
from casework.http.callers import Answer, Caller
from casework.http.problems import HEADERS
from casework.inbox.replies import Saved

T = TypeVar("T")


@dataclass(frozen=True)
class Items(Generic[T]):
    items: list[T]


@dataclass(frozen=True)
class Changed:
    """False if it was so already."""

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

    def is_answer(self, value: Any) -> bool:
        return isinstance(value, get_origin(self.gives) or self.gives)

    def saved(self, value: Any) -> Saved:
        answer = value if isinstance(value, Answer) else Answer(value, self.status)
        return Saved(answer.status, "" if answer.value is None else to_json(answer.value))

    def quotes(self, call: Caller, value: Any) -> list[Quote]:
        if isinstance(value, Answer) and value.about:
            return [*call.quotes, value.about]
        thing = call.request.path_params.get("id") or getattr(value, "id", None)
        if self.about is None or thing is None or isinstance(value, Erasure):
            return call.quotes
        return [*call.quotes, (self.about, thing)]

    @staticmethod
    def respond(saved: Saved, headers: dict[str, str] | None = None) -> Response:
        retry = {"Retry-After": "1"} if saved.status in (202, 503) else {}
        media_type = "application/json" if saved.body else None
        return Response(saved.body, saved.status, HEADERS | retry | (headers or {}), media_type)
