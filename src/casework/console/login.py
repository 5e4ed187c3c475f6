"""Logging in with a token. The cookie holds it, so every request checks it anew, on any server."""

import hmac
import re
import secrets
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from casework.access.records import Token
from casework.api.app import App
from casework.console.rendering import link, render, set_cookie

_TOKEN_COOKIE = "casework_token"
_VISITOR_COOKIE = "casework_visitor"
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


async def token_of(request: Request) -> Token | None:
    return await _authenticate(request, request.cookies.get(_TOKEN_COOKIE, ""))


async def _authenticate(request: Request, secret: str) -> Token | None:
    app: App = request.app.state.casework
    return await app.tokens.authenticate(secret) if secret else None


def csrf_token(request: Request) -> str:
    """Derived from the login token, so no other site can know it and no server stores it."""
    return _signature(request.cookies.get(_TOKEN_COOKIE, ""))


def _signature(secret: str) -> str:
    return hmac.new(secret.encode(), b"casework console form", "sha256").hexdigest()


async def read_form(request: Request) -> dict[str, str]:
    """The fields of a posted form, after checking its CSRF token."""
    form = await _fields(request)
    if not _signed(form, request.cookies.get(_TOKEN_COOKIE, "")):
        problem = "this form belongs to another login, so nothing was done: open the page again"
        raise HTTPException(403, problem)
    return form


async def _fields(request: Request) -> dict[str, str]:
    async with request.form(max_files=0) as form:
        return {name: str(value).replace("\r\n", "\n") for name, value in form.items()}


def _signed(form: dict[str, str], secret: str) -> bool:
    given = form.get("csrf", "").encode(errors="replace")
    return bool(secret) and hmac.compare_digest(given, _signature(secret).encode())


def own_address(request: Request) -> str:
    """The path and query that were asked for, as they came."""
    within = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    query = request.scope["query_string"].decode("latin-1")
    return link(request, quote(within)) + (f"?{query}" if query else "")


def ask_to_log_in(request: Request) -> Response:
    ended = _TOKEN_COOKIE in request.cookies and "1"
    back = own_address(request)
    address = link(request, "/login", next=back != link(request, "/") and back, ended=ended)
    return RedirectResponse(address, 303)


async def _log_in(request: Request) -> Response:
    if request.method != "POST":
        ended = "Your login has ended: its token has expired or was revoked."
        return _form(request, 200, ended if "ended" in request.query_params else None)
    form = await _fields(request)
    if not _signed(form, request.cookies.get(_VISITOR_COOKIE, "")):
        return _form(request, 403, "This form had expired, or cookies are off. Please try again.")
    secret = form.get("token", "").strip()
    token = await _authenticate(request, secret)
    if token is None:
        return _form(request, 401, "That token is unknown, has expired or was revoked.")
    if "read" not in token.scopes:
        return _form(request, 403, "That token lacks the read scope, which every page needs.")
    home, wanted = link(request, "/"), request.query_params.get("next", "")
    ours = _OWN_PAGE.fullmatch(wanted) and wanted.startswith(home)
    response = RedirectResponse(wanted if ours else home, 303)
    set_cookie(request, response, _TOKEN_COOKIE, secret)
    return response


def _form(request: Request, status: int, problem: str | None) -> Response:
    visitor = request.cookies.get(_VISITOR_COOKIE) or secrets.token_urlsafe()
    facts = {"csrf": _signature(visitor), "next": request.query_params.get("next")}
    response = render(request, "login.html", status, visit=None, problem=problem, **facts)
    if not request.cookies.get(_VISITOR_COOKIE):
        set_cookie(request, response, _VISITOR_COOKIE, visitor)
    return response


async def _log_out(request: Request) -> Response:
    response = RedirectResponse(link(request, "/login"), 303)
    if _TOKEN_COOKIE in request.cookies:
        await read_form(request)
        set_cookie(request, response, _TOKEN_COOKIE, None)
    return response


routes = [
    Route("/login", _log_in, methods=["GET", "POST"]),
    Route("/logout", _log_out, methods=["POST"]),
]
