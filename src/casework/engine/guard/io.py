"""Refuses I/O in workflow code before anything is sent, on connections that are open too.

An audit hook sees new connections, files, threads and processes. It sees nothing that is sent on an
open connection, so the methods that send are wrapped, once for the whole process.
"""

import os
import sys
from asyncio import _get_running_loop
from functools import cache, partial, wraps
from typing import Any

from casework.engine.guard import patching, refusals, scan, watch
from casework.errors import Invalid

NETWORK = "uses the network"
THREADS = "uses a thread"
PROCESSES = "starts a process"
_DATABASE = "uses a database"
_FILES = "changes a file"
_ADVICE = "move it into a step, or into an effect if it changes anything"

# Format 1's runs got `Invalid` for these, and may have recorded what they did on catching it.
_ALWAYS_SEEN = {
    "socket.connect": NETWORK,
    "socket.bind": NETWORK,
    "socket.sendto": NETWORK,
    "socket.getaddrinfo": NETWORK,
    "_thread.start_new_thread": THREADS,
    "_thread.start_joinable_thread": THREADS,
    "subprocess.Popen": PROCESSES,
    "os.system": PROCESSES,
}
_EVENTS = {
    **_ALWAYS_SEEN,
    **dict.fromkeys(("socket.sendmsg", "socket.gethostbyname"), NETWORK),
    **dict.fromkeys(("os.fork", "os.forkpty", "os.posix_spawn", "os.exec"), PROCESSES),
    **dict.fromkeys(("open", "os.rename", "os.remove", "os.rmdir", "os.truncate"), _FILES),
    **dict.fromkeys(("os.link", "os.symlink", "os.mkdir"), _FILES),
    "sqlite3.connect": _DATABASE,
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NO_FILES = (os.devnull, "/dev/stdout", "/dev/stderr", "/dev/tty")

# By module and class. Those above a socket would queue data, or be left half-way, if it refused.
_SENDERS = {
    "socket:socket": (NETWORK, "send sendall sendfile"),
    "ssl:SSLSocket": (NETWORK, "send write"),
    "ssl:SSLObject": (NETWORK, "write"),
    "asyncio.selector_events:_SelectorSocketTransport": (NETWORK, "write writelines"),
    "asyncio.sslproto:_SSLProtocolTransport": (NETWORK, "write writelines"),
    "uvloop.loop:UVStream": (NETWORK, "write writelines"),
    "uvloop.loop:_SSLProtocolTransport": (NETWORK, "write writelines"),
    "aiohttp.client:ClientSession": (NETWORK, "_request"),
    "asyncio.base_events:BaseEventLoop": (THREADS, "call_soon_threadsafe"),
    "uvloop:Loop": (THREADS, "call_soon_threadsafe"),
    "concurrent.futures.thread:ThreadPoolExecutor": (THREADS, "submit"),
    "concurrent.futures.process:ProcessPoolExecutor": (PROCESSES, "submit"),
    "sqlite3:Connection": (_DATABASE, "execute executemany executescript commit"),
    "sqlite3:Cursor": (_DATABASE, "execute executemany executescript"),
    "aiosqlite.core:Connection": (_DATABASE, "_execute"),
    "psycopg:Connection": (_DATABASE, "_get_connection_params wait"),
    "psycopg:AsyncConnection": (_DATABASE, "_get_connection_params wait"),
    "psycopg2:": (_DATABASE, "_connect"),
    "psycopg2.extensions:connection": (_DATABASE, "commit"),
    "psycopg2.extensions:cursor": (
        _DATABASE,
        "execute executemany callproc copy_from copy_to copy_expert",
    ),
    "asyncpg.connection:Connection": (_DATABASE, "_check_open"),
    "sqlalchemy.engine.base:Engine": (_DATABASE, "raw_connection"),
    "sqlalchemy.engine.base:Connection": (_DATABASE, "execute exec_driver_sql"),
    "django.db.backends.base.base:BaseDatabaseWrapper": (_DATABASE, "cursor ensure_connection"),
}


def refuse(what: str, advice: str = _ADVICE) -> BaseException:
    """For what a run's loop cannot do at all, so that not even `ctx.unchecked()` allows it."""
    guard = refusals.current()
    if guard and (guard.checks_io or guard.dropped):
        guard.refuse(f"{what}, which every replay would do again", advice)
    return Invalid(f"workflow code {what}, which would not replay: {advice}")


def _check(what: str, *, always_seen: bool = False) -> None:
    guard = refusals.current()
    checked = guard and (always_seen or guard.checks_io or guard.dropped)
    if checked and not refusals.is_allowed(sys._getframe(1)):
        raise refuse(what)


@cache
def install() -> None:
    refusals.follow_collections()
    sys.addaudithook(_audit)
    patching.wrap("warnings:_warn_unawaited_coroutine", scan.noticing_discards)
    for method in ("seed", "setstate"):
        patching.wrap(f"random:Random.{method}", watch.noticing_no_seed)
    for target, (what, methods) in _SENDERS.items():
        for method in methods.split():
            patching.wrap(f"{target}.{method}", partial(_checked, what))
    if sys.version_info < (3, 12):  # where starting a thread raises no audit event
        threading: Any = sys.modules["threading"]
        start = threading._start_new_thread

        def audited(*arguments: Any) -> Any:
            _check(THREADS, always_seen=True)
            return start(*arguments)

        threading._start_new_thread = audited


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and refusals.current():
        if event == "open":
            path, _, flags = arguments
            if not flags & _WRITING or isinstance(path, int) or os.fsdecode(path) in _NO_FILES:
                return
        _check(_EVENTS[event], always_seen=event in _ALWAYS_SEEN)


def _checked(what: str, original: Any) -> Any:
    @wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if hasattr(_get_running_loop(), "guard"):
            _check(what)
        return original(*args, **kwargs)

    return checked
