"""A worker's `/healthz`. A thread serves it, so that it can tell of a blocked event loop."""

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from casework.cli import service

logger = logging.getLogger("casework.worker")


@contextmanager
def serving(host: str, port: int, trouble: Callable[[], str | None]) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            status, answer = 200, {"status": "ok"}
            if self.path.partition("?")[0] != "/healthz":
                status, answer = 404, {"detail": "a worker serves only /healthz"}
            elif problem := trouble():
                status, answer = 503, {"detail": f"the worker is not well: {problem}"}
            body = json.dumps(answer).encode()
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None: ...

    listener = service.listen(host, port)
    with ThreadingHTTPServer((host, port), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(
            target=server.serve_forever, args=[0.1], name="casework-health", daemon=True
        ).start()
        logger.info("/healthz is on port %d", listener.getsockname()[1])
        try:
            yield
        finally:
            server.shutdown()
