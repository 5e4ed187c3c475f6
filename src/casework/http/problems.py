"""Errors as `application/problem+json` (RFC 9457)."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from casework import errors
from casework.codec.values import to_json
from casework.errors import CaseworkError, Unavailable
from casework.inbox import store
from casework.inbox.content import Malformed

logger = logging.getLogger("casework.http")

MEDIA_TYPE = "application/problem+json"
#: For every answer of the API.
HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
SCHEMA = {
    "type": "object",
    "required": ["title", "status", "detail"],
    "properties": {
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "detail": {"type": "string"},
        "error": {"type": "string", "description": "The library's error, such as NotPending."},
        "facts": {"type": "object", "description": "That error's attributes."},
    },
}

_STATUSES: dict[type, int] = {
    Malformed: 400,
    errors.Excluded: 403,
    errors.WrongRole: 403,
    errors.Denied: 403,
    errors.Rejected: 422,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.NotPending: 409,
    errors.NotHolder: 409,
    errors.OnHold: 409,
    errors.AlreadyFinal: 409,
    errors.Outstanding: 409,
    errors.Invalid: 422,
}


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, **members: Any
) -> Response:
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail, **members}
    retry = {"Retry-After": "1"} if status in (429, 503) else {}
    return Response(to_json(body), status, {**HEADERS, **retry, **(headers or {})}, MEDIA_TYPE)


async def _of_library(_: Request, error: CaseworkError) -> Response:
    if isinstance(error, Unavailable):
        facts = {"may_have_committed": error.may_have_committed}
        return problem(503, store.public_message(error), error="Unavailable", facts=facts)
    lineage = type(error).__mro__
    name = next(cls.__name__ for cls in lineage if cls.__module__ == errors.__name__)
    if status := next((_STATUSES[cls] for cls in lineage if cls in _STATUSES), None):
        return problem(status, str(error), error=name, facts=vars(error))
    logger.error("a request failed: %s", error)
    return problem(500, "the store is damaged: the server's log says where", error=name)


async def _of_http(_: Request, error: HTTPException) -> Response:
    return problem(error.status_code, error.detail, error.headers)


async def _of_validation(_: Request, error: RequestValidationError) -> Response:
    """The values are left out: they may be large, or secret."""
    causes = [f"{'.'.join(map(str, each['loc'])):.200}: {each['msg']}" for each in error.errors()]
    return problem(422, "; ".join(causes[:10]), error="Invalid")


async def _of_fault(_: Request, error: Exception) -> Response:
    return problem(500, "the server failed: its log says why")


HANDLERS: dict[Any, Any] = {
    CaseworkError: _of_library,
    HTTPException: _of_http,
    RequestValidationError: _of_validation,
    Exception: _of_fault,
}
