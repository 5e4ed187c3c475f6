"""Templates, links, and the headers that every page carries."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import cache, partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from casework.console import changes, outlines, wording

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; script-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    # Pages hold content that may be erased later, and addresses hold subjects.
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _visible(value: Any) -> Any:
    if value is None:
        return ""
    return wording.visible(value) if type(value) is str else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("casework.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    words=wording.words,
    tone=wording.tone,
    local=wording.local,
    instant=wording.instant,
    relative=wording.relative,
    duration=wording.duration,
    counted=wording.counted,
    amount=wording.amount,
    cut=wording.cut,
    outline=outlines.outline,
    gist=outlines.gist,
    amendment=changes.gist,
)


def link(request: Request, path: str, id: str = "", /, **query: Any) -> str:
    """An address under whatever prefix the console is mounted at. Empty values are left out."""
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    address = quote(request.scope.get("root_path", "")) + path + quote(id, safe="")
    return f"{address}?{given}" if given else address


def render(request: Request, template: str, status: int = 200, /, **facts: Any) -> Response:
    html = _templates.get_template(template).render(
        url=partial(link, request), edition=_assets_hash(), **facts
    )
    return HTMLResponse(html.encode(errors="backslashreplace"), status, _HEADERS)


def set_cookie(request: Request, response: Response, name: str, value: str | None) -> None:
    """`None` removes it."""
    response.set_cookie(
        name,
        value or "",
        max_age=0 if value is None else None,
        path=link(request, "/"),
        secure=_is_https(request),
        httponly=True,
        samesite="lax",  # so that a link in a message opens its task
    )


def _is_https(request: Request) -> bool:
    """Any sign will do, whoever sent it: a false one only keeps the sender's own cookie back."""
    signs = (request.headers.get(name, "") for name in ("x-forwarded-proto", "origin", "referer"))
    known = request.url.scheme, getattr(request.app.state.sso, "console_url", "")
    return any(sign.lower().startswith("https") for sign in (*known, *signs))


def asset(name: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    async def send(_: Request) -> Response:
        headers = {**_HEADERS, "Cache-Control": "max-age=86400"}
        return Response(_read(name), headers=headers, media_type=media_type)

    return send


@cache
def _read(name: str) -> bytes:
    return (files("casework.console") / "static" / name).read_bytes()


@cache
def _assets_hash() -> str:
    """Part of the assets' addresses, so that no browser keeps those from before an upgrade."""
    return hashlib.sha256(_read("console.css") + _read("console.js")).hexdigest()[:12]
