"""Logging in and out. The cookie names a session in the store, so any server can answer."""

import hmac
import re
import secrets
from typing import Literal
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from casework.access.logins import Logins
from casework.access.records import Token
from casework.api.app import App
from casework.console.rendering import link, render, set_cookie

_SESSION_COOKIE = "casework_session"
_VISITOR_COOKIE = "casework_visitor"
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")
_ENDED = "Your login has ended: it was idle or too old, or its token has expired or was revoked."


def _logins(request: Request) -> Logins:
    logins: Logins = request.app.state.logins
    return logins


def is_refresh(request: Request) -> bool:
    """Whether a page is refreshing itself, which shows nothing of a person being there."""
    return "x-casework-refresh" in request.headers


async def token_of(request: Request) -> Token | None:
    secret = request.cookies.get(_SESSION_COOKIE, "")
    return await _logins(request).find(secret, extend=not is_refresh(request))


def csrf_token(request: Request) -> str:
    """Names the browser and the login. No other site can know it, and no server stores it."""
    cookies = (request.cookies.get(name, "") for name in (_VISITOR_COOKIE, _SESSION_COOKIE))
    return ".".join(map(_signature, cookies))


def _signature(secret: str) -> str:
    return hmac.new(secret.encode(), b"casework console form", "sha256").hexdigest()


async def read_form(request: Request) -> tuple[dict[str, str], Literal["login", "browser", None]]:
    """A posted form's fields, and whether it was made for this login, or only for this browser."""
    async with request.form(max_files=0) as posted:
        fields = {name: str(value).replace("\r\n", "\n") for name, value in posted.items()}
    browser, _, session = fields.pop("csrf", "").partition(".")

    def signs(given: str, cookie: str) -> bool:
        secret = request.cookies.get(cookie, "")
        return bool(secret) and hmac.compare_digest(
            given.encode(errors="replace"), _signature(secret).encode()
        )

    if signs(session, _SESSION_COOKIE):
        return fields, "login"
    return fields, "browser" if signs(browser, _VISITOR_COOKIE) else None


def foreign_form() -> HTTPException:
    problem = "this form belongs to another login, so nothing was done: open the page again"
    return HTTPException(403, problem)


def own_address(request: Request) -> str:
    """The path and query that were asked for, as they came."""
    within = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    query = request.scope["query_string"].decode("latin-1")
    return link(request, quote(within)) + (f"?{query}" if query else "")


def is_own_page(request: Request, address: str) -> bool:
    return bool(_OWN_PAGE.fullmatch(address)) and address.startswith(link(request, "/"))


async def ask_to_log_in(request: Request) -> Response:
    """What was posted travels on in the login form, and comes back to its page unperformed."""
    back = own_address(request)
    if request.method == "POST":
        unsent, made_for = await read_form(request)
        if made_for:
            return form(request, 401, _ENDED, back, unsent)
    ended = _SESSION_COOKIE in request.cookies and "1"
    address = link(request, "/login", next=back != link(request, "/") and back, ended=ended)
    return RedirectResponse(address, 303)


async def _log_in(request: Request) -> Response:
    wanted = request.query_params.get("next", "")
    if request.method != "POST":
        return form(request, 200, _ENDED if "ended" in request.query_params else None, wanted)
    unsent, made_for = await read_form(request)
    if not made_for:
        problem = "This form had expired, or cookies are off. Please try again."
        return form(request, 403, problem, wanted)
    app: App = request.app.state.casework
    token = await app.tokens.authenticate(unsent.pop("token", ""))
    if token is None:
        problem = "That token is unknown, has expired or was revoked."
        return form(request, 401, problem, wanted, unsent)
    if "read" not in token.scopes:
        problem = "That token lacks the read scope, which every page needs."
        return form(request, 403, problem, wanted, unsent)
    return await admit(request, token, wanted, repost=bool(unsent))


async def admit(request: Request, token: Token, wanted: str, *, repost: bool = False) -> Response:
    await _logins(request).end(request.cookies.get(_SESSION_COOKIE, ""))
    if is_own_page(request, wanted):
        response = RedirectResponse(wanted, 307 if repost else 303)
    else:
        response = RedirectResponse(link(request, "/"), 303)
    set_cookie(request, response, _SESSION_COOKIE, await _logins(request).begin(token))
    # Set anew, since the first request may not have shown that it came over TLS.
    set_cookie(request, response, _VISITOR_COOKIE, _visitor(request))
    return response


def _visitor(request: Request) -> str:
    return request.cookies.get(_VISITOR_COOKIE) or secrets.token_urlsafe()


def form(
    request: Request,
    status: int,
    problem: str | None,
    wanted: str = "",
    unsent: dict[str, str] | None = None,
) -> Response:
    visitor = _visitor(request)
    response = render(
        request,
        "login.html",
        status,
        visit=None,
        problem=problem,
        csrf=_signature(visitor),
        next=wanted if is_own_page(request, wanted) else None,
        unsent={name: text for name, text in (unsent or {}).items() if name != "token"},
        sso=request.app.state.sso is not None,
    )
    if not request.cookies.get(_VISITOR_COOKIE):
        set_cookie(request, response, _VISITOR_COOKIE, visitor)
    return response


async def _log_out(request: Request) -> Response:
    response = RedirectResponse(link(request, "/login"), 303)
    if _SESSION_COOKIE in request.cookies:
        if (await read_form(request))[1] is None:
            raise foreign_form()
        await _logins(request).end(request.cookies[_SESSION_COOKIE])
        set_cookie(request, response, _SESSION_COOKIE, None)
    return response


routes = [
    Route("/login", _log_in, methods=["GET", "POST"]),
    Route("/logout", _log_out, methods=["POST"]),
]
