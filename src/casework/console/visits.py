"""What all pages share: the logged-in request, and checking and performing a form's action."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from zoneinfo import ZoneInfo

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from casework.access.records import Token
from casework.api.app import App
from casework.clock import to_datetime
from casework.console import login, mentions, problems, rendering
from casework.db import Transaction
from casework.errors import CaseworkError, Conflict
from casework.session import Scope
from casework.upkeep.records import CopyStatus

T = TypeVar("T")

PAGE_SIZE = 50

_NOTICE_COOKIE = "casework_notice"
_ZONE_COOKIE = "casework_zone"
_LISTS = ("/tasks", "/runs", "/cases", "/deadlines", "/search")


@dataclass
class Visit:
    """One request of a person who is logged in. `app` acts for their token's tenant."""

    request: Request
    token: Token
    app: App
    now: datetime
    form: dict[str, str] = field(default_factory=dict)
    #: Why the form was refused. Its page is shown again, with what the person had typed.
    refusal: CaseworkError | None = None
    #: The refusal's message, in parts that may link to what they name.
    refusal_parts: list[mentions.Part] = field(default_factory=list)
    #: Set when the form's action has asked for its page again.
    stay: "Stay | None" = None
    #: Set while the store is marked as a copy, which every page shows in a banner.
    copy: CopyStatus | None = None

    @property
    def name(self) -> str:
        return self.token.actor.name

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    @property
    def address(self) -> str:
        return login.own_address(self.request)

    @property
    def csrf(self) -> str:
        return login.csrf_token(self.request)

    @property
    def notice(self) -> str:
        if self.stay:
            return self.stay.notice
        is_due = not login.is_refresh(self.request)
        return unquote(self.request.cookies.get(_NOTICE_COOKIE, "")) if is_due else ""

    @cached_property
    def zone(self) -> tzinfo:
        """The browser's, which the script reports."""
        with suppress(ValueError, LookupError, OSError):
            return ZoneInfo(unquote(self.request.cookies.get(_ZONE_COOKIE, "UTC")))
        return UTC

    @property
    def back(self) -> str | None:
        """The list from which the person came, with its filters and its page."""
        with suppress(ValueError):
            came = urlsplit(self.form.get("back") or self.request.headers.get("referer", ""))
            address = came.path + (f"?{came.query}" if came.query else "")
            if came.path in map(self.link, _LISTS) and login.is_own_page(self.request, address):
                return address
        return None

    @property
    def action(self) -> str:
        return self.form.get("action", "").partition(":")[0]

    @property
    def target(self) -> str:
        """Which of several things in one form its button was for."""
        return unquote(self.form.get("action", "").partition(":")[2])

    @property
    def notes(self) -> list[str]:
        """What the person wrote in their own words."""
        named = ((name.partition(":")[0], text) for name, text in self.form.items())
        return [text for name, text in named if name in ("reason", "note") and text.strip()]

    def may(self, scope: str) -> bool:
        return scope in self.token.scopes

    def require(self, scope: str) -> None:
        if not self.may(scope):
            raise HTTPException(403, f"your login lacks the {scope} scope, so nothing was done")

    def query(self, name: str) -> str | None:
        """A query parameter. A blank one counts as absent."""
        given = self.request.query_params.get(name, "")
        return given if given.strip() else None

    def typed(self, name: str) -> str | None:
        return self.form.get(name, "").strip() or None

    def about(self, name: str) -> str:
        """A hidden field: what the form acts on. It is percent-encoded, to keep its line ends."""
        return dict(parse_qsl(self.form.get("about", ""))).get(name, "")

    def link(self, path: str, id: str = "", /, **query: Any) -> str:
        return rendering.link(self.request, path, id, **query)

    def varied(self, **query: Any) -> str:
        """This page's address, with other values for some of its parameters."""
        path = self.address.partition("?")[0].removeprefix(self.link(""))
        return self.link(path, **{**self.request.query_params, **query})

    async def read(self, work: Callable[[Transaction, Scope], T]) -> T:
        return await self.app._session.query(work)

    def show(self, template: str, /, **facts: Any) -> Response:
        status, _, refusal = problems.describe(self.refusal) if self.refusal else (200, "", None)
        response = rendering.render(
            self.request, template, status, visit=self, refusal=refusal, **facts
        )
        if self.notice:
            rendering.set_cookie(self.request, response, _NOTICE_COOKIE, None)
        return response


class Done(NamedTuple):
    """What to tell the person, and where to take them, if not back to the same page."""

    notice: str
    address: str | None = None


class Stay(NamedTuple):
    """Shows the page again with all that was typed, and perhaps with a question or a report."""

    notice: str = ""
    shown: Any = None


class Action(NamedTuple):
    scope: str
    perform: Callable[[Visit], Awaitable[Done | Stay]]


def page(path: str, show: Callable[[Visit], Awaitable[Response]], **actions: Action) -> Route:
    """A page's forms post to its own address, and name one of its actions."""

    async def answer(request: Request) -> Response:
        token = await login.token_of(request)
        if token is None or "read" not in token.scopes:
            return await login.ask_to_log_in(request)
        app: App = request.app.state.casework.for_tenant(token.tenant)
        visit = Visit(request, token, app, to_datetime(app._core.clock()))
        request.state.console_visit = visit
        if request.method == "POST":
            try:
                outcome = await _act(visit, actions)
            except CaseworkError as refusal:
                if problems.describe(refusal)[0] >= 500:
                    raise
                visit.refusal = refusal
                visit.refusal_parts = await mentions.linked(request, app, str(refusal))
            else:
                if isinstance(outcome, Done):
                    return _redirect(visit, outcome)
                visit.stay = outcome
        visit.copy = await app.db.copy_status()
        return await show(visit)

    return Route(path, answer, methods=["GET", "POST"] if actions else ["GET"])


async def _act(visit: Visit, actions: dict[str, Action]) -> Done | Stay:
    form, made_for = await login.read_form(visit.request)
    if made_for is None:
        raise login.foreign_form()
    visit.form = {name: text for name, text in form.items() if name != "token"}
    if made_for != "login":
        raise Conflict("you have logged in again since: check what you typed, and send it again")
    action = actions.get(visit.action)
    if action is None:
        raise HTTPException(400, f"this page can only {', '.join(actions)}")
    visit.require(action.scope)
    return await action.perform(visit)


def _redirect(visit: Visit, done: Done) -> Response:
    response = RedirectResponse(done.address or visit.address, 303)
    rendering.set_cookie(visit.request, response, _NOTICE_COOKIE, quote(done.notice))
    return response
