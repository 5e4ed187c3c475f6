"""As much of Stripe's API as the examples use. `python fake_stripe.py` prints its address."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qsl


class FakeStripe(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Transfers)
        self.url = f"http://127.0.0.1:{self.server_port}"
        #: By idempotency key.
        self.transfers: dict[str, dict[str, Any]] = {}
        #: So many of the next requests take effect, and get no reply.
        self.replies_to_lose = 0


class Transfers(BaseHTTPRequestHandler):
    server: FakeStripe

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if not form["destination"].startswith("acct_"):
            error = {"type": "invalid_request_error", "message": "No such destination"}
            self.reply(400, {"error": error})
            return
        made = self.server.transfers
        new = {"id": f"tr_{len(made) + 1}", "object": "transfer", "amount": int(form["amount"])}
        transfer = made.setdefault(self.headers["Idempotency-Key"], new)
        if self.server.replies_to_lose:
            self.server.replies_to_lose -= 1
        else:
            self.reply(200, transfer)

    def reply(self, status: int, body: dict[str, Any]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    with FakeStripe() as server:
        print(f"export STRIPE_API={server.url}", flush=True)
        server.serve_forever()
