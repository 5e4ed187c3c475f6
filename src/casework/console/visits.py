"""What all pages share: the logged-in request, and checking and performing a form's action."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from casework.access.records import Token
from casework.api.app import App
from casework.clock import to_datetime
from casework.console import login, problems, rendering
from casework.errors import CaseworkError
from casework.upkeep.records import CopyStatus

PAGE_SIZE = 50

_NOTICE_COOKIE = "casework_notice"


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
        return unquote(self.request.cookies.get(_NOTICE_COOKIE, ""))

    def may(self, scope: str) -> bool:
        return scope in self.token.scopes

    def require(self, scope: str) -> None:
        if not self.may(scope):
            raise HTTPException(403, f"your token lacks the {scope} scope, so nothing was done")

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

    def page_after(self, cursor: str | int | None) -> str:
        """This page's address, with another cursor."""
        path = self.address.partition("?")[0].removeprefix(self.link(""))
        return self.link(path, **{**self.request.query_params, "after": cursor})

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


class Action(NamedTuple):
    scope: str
    perform: Callable[[Visit], Awaitable[Done]]


def page(path: str, show: Callable[[Visit], Awaitable[Response]], **actions: Action) -> Route:
    """A page's forms post to its own address, and name one of its actions."""

    async def answer(request: Request) -> Response:
        token = await login.token_of(request)
        if token is None or "read" not in token.scopes:
            return login.ask_to_log_in(request)
        app: App = request.app.state.casework.for_tenant(token.tenant)
        visit = Visit(request, token, app, to_datetime(app._core.clock()))
        request.state.console_visit = visit
        if request.method == "POST":
            try:
                return await _act(visit, actions)
            except CaseworkError as refusal:
                if problems.describe(refusal)[0] >= 500:
                    raise
                visit.refusal = refusal
        visit.copy = await app.db.copy_status()
        return await show(visit)

    return Route(path, answer, methods=["GET", "POST"] if actions else ["GET"])


async def _act(visit: Visit, actions: dict[str, Action]) -> Response:
    visit.form = await login.read_form(visit.request)
    action = actions.get(visit.form.get("action", ""))
    if action is None:
        raise HTTPException(400, f"this page can only {', '.join(actions)}")
    visit.require(action.scope)
    done = await action.perform(visit)
    response = RedirectResponse(done.address or visit.address, 303)
    rendering.set_cookie(visit.request, response, _NOTICE_COOKIE, quote(done.notice))
    return response
