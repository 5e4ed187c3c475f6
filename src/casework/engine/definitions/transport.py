"""Whether an exception shows that a request may have arrived although no reply did.

One class of an SDK often covers both a refused connection and a lost reply. What it wraps tells
them apart. Classes are known by package and name, so that no SDK is imported.
"""

import re
import traceback
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto

from casework.clock import SECOND, from_datetime


class _Stage(Enum):
    #: Nothing was sent, whichever socket error lies beneath it.
    CONNECTING = auto()
    #: The system's own word that there was no connection. Whatever lies beneath it came earlier.
    UNREACHED = auto()
    CONNECTED = auto()
    #: A socket error that can come at either stage.
    EITHER = auto()


_HTTPX_CONNECTING = "ConnectError ConnectTimeout PoolTimeout ProxyError"
_HTTPX_CONNECTED = "ReadError ReadTimeout WriteError WriteTimeout CloseError RemoteProtocolError"
_CLASSES = {
    _Stage.CONNECTING: {
        "aiohttp": "ClientConnectorError ConnectionTimeoutError ServerFingerprintMismatch",
        "httpcore": _HTTPX_CONNECTING,
        "httpx": _HTTPX_CONNECTING,
        "urllib": "ConnectTimeoutError",
    },
    _Stage.UNREACHED: {
        "builtins": "ConnectionRefusedError",
        "socket": "gaierror",
        "ssl": "SSLCertVerificationError",
    },
    _Stage.CONNECTED: {
        "aiohttp": "ClientConnectionError ClientPayloadError HttpProcessingError",
        "asyncio": "IncompleteReadError",
        "botocore": "ConnectionClosedError IncompleteReadError ReadTimeoutError",
        "http": "BadStatusLine IncompleteRead LineTooLong",
        "httpcore": _HTTPX_CONNECTED,
        "httpx": f"{_HTTPX_CONNECTED} DecodingError",
        "requests": "ChunkedEncodingError ReadTimeout",
        "smtplib": "SMTPServerDisconnected",
        "urllib": "DecodeError ProtocolError ReadTimeoutError",
    },
    _Stage.EITHER: {
        "builtins": "BrokenPipeError ConnectionAbortedError ConnectionResetError TimeoutError",
        "ssl": "SSLError",
    },
}
_STAGES = {
    (package, name): stage
    for stage, packages in _CLASSES.items()
    for package, names in packages.items()
    for name in names.split()
}
_CONNECTS = {("socket", "create_connection"), ("ssl", "do_handshake")}
# libpq gives a broken connection no code. Its failures to connect begin otherwise.
_LIBPQ_LOST = re.compile(
    r"(consuming input failed|server closed the connection|could not receive data"
    r"|SSL SYSCALL error|SSL connection has been closed|terminating connection)"
)


def lost_reply(error: BaseException) -> bool:
    """Looks through causes, contexts, groups and wrapped arguments, also those hidden by `from`."""
    remaining, seen = [(error, False)], set()
    while remaining:
        each, connecting = remaining.pop()
        if (id(each), connecting) in seen:
            continue
        seen.add((id(each), connecting))
        stage = _stage(each)
        if stage is _Stage.EITHER and _raised_while_connecting(each):
            stage = _Stage.UNREACHED
        if stage is _Stage.CONNECTED or (stage is _Stage.EITHER and not connecting):
            return True
        connecting = stage is _Stage.CONNECTING or (connecting and stage is not _Stage.UNREACHED)
        remaining += [(inner, connecting) for inner in _beneath(each)]
    return False


def _package(cls: type) -> str:
    """Without a major version, as in `urllib3` and `httpx2`."""
    return str(cls.__module__).partition(".")[0].rstrip("0123456789")


def _stage(error: BaseException) -> _Stage | None:
    for cls in type(error).__mro__:
        known = _package(cls), cls.__name__
        if known == ("psycopg", "OperationalError") and _LIBPQ_LOST.match(str(error)):
            return _Stage.CONNECTED
        if known == ("botocore", "ClientError") and _answers_a_repeat(error):
            return _Stage.CONNECTED
        if cls is TimeoutError and not _is_the_systems(error):
            return None
        if known in _STAGES:
            return _STAGES[known]
    return None


def _is_the_systems(timeout: BaseException) -> bool:
    """Sockets say "timed out", and asyncio says nothing. Other words are the application's own."""
    has_code = getattr(timeout, "errno", None) is not None  # its words may be translated
    return has_code or not timeout.args or any("timed out" in str(each) for each in timeout.args)


def _answers_a_repeat(error: BaseException) -> bool:
    """botocore keeps only a count of its own retries, and a refusal may be of the duplicate."""
    match vars(error).get("response"):
        case {"ResponseMetadata": {"RetryAttempts": int(retries)} as facts}:
            return retries > 0 and not facts.get("MaxAttemptsReached")
    return False


def _raised_while_connecting(error: BaseException) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any((at.f_globals.get("__name__"), at.f_code.co_name) in _CONNECTS for at in frames)


def _beneath(error: BaseException) -> Iterator[BaseException]:
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    arguments = vars(BaseException)["args"].__get__(error)  # a class may have its own `args`
    held = (error.__cause__, error.__context__, *members, *arguments, *vars(error).values())
    return (each for each in held if isinstance(each, BaseException))


def retry_after(error: BaseException, now: int) -> int:
    """How long a provider's `Retry-After` asks to wait, up to a day, or else 0."""
    from email.utils import parsedate_to_datetime

    for each in (error, error.__cause__):
        with suppress(Exception):  # it has no such header, or one that makes no sense
            response = getattr(each, "response", each)
            if isinstance(response, dict):  # botocore's
                headers = response["ResponseMetadata"]["HTTPHeaders"]
            else:
                headers = getattr(response, "headers", None) or each.headers  # type: ignore[union-attr]
            asked = next(str(headers[name]) for name in headers if name.lower() == "retry-after")
            if asked.strip()[0].isdigit():
                micros = round(float(asked) * SECOND)
            else:
                micros = from_datetime(parsedate_to_datetime(asked), "Retry-After") - now
            return max(0, min(micros, 86_400 * SECOND))
    return 0
