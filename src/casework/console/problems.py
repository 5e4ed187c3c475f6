"""Errors as pages."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from casework import errors
from casework.console.rendering import render

_KINDS: list[tuple[type[Exception] | tuple[type[Exception], ...], int, str]] = [
    ((errors.Excluded, errors.WrongRole, errors.NotHolder), 403, "Not allowed"),
    (errors.Forgotten, 404, "This is gone"),
    (errors.NotFound, 404, "Not found"),
    (errors.Invalid, 422, "That cannot be used"),
    (errors.Unavailable, 503, "The database is not answering"),
    (errors.Corrupt, 500, "A stored record is damaged"),
    (errors.OnHold, 409, "Under a legal hold"),
    (errors.CaseworkError, 409, "That is not possible now"),
]
_HEADINGS = {403: "Not allowed", 404: "Not found", 413: "That is too large"}


def describe(error: Exception) -> tuple[int, str, str]:
    """The status, a heading, and what to tell the person."""
    if isinstance(error, HTTPException):
        status = error.status_code
        message = "there is no page at this address" if status == 404 else error.detail
        return status, _HEADINGS.get(status, "That cannot be used"), message
    for kind, status, heading in _KINDS:
        if isinstance(error, kind):
            return status, heading, _message(error)
    return 500, "Something went wrong", "the server's log has the details"


def _message(error: Exception) -> str:
    if not isinstance(error, errors.Unavailable):
        return str(error)
    # The error's own message is not shown, since it may name hosts and files.
    if error.may_have_committed:
        return "the change may have been saved: look before you repeat it"
    return "the database cannot be used just now: try again in a moment"


async def page(request: Request, error: Exception) -> Response:
    status, heading, message = describe(error)
    visit = getattr(request.state, "console_visit", None)
    facts = {"heading": heading, "message": message, "status": status}
    response = render(request, "problem.html", status, visit=visit, **facts)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response
