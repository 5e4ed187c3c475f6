"""A local stand-in for OpenAI's Chat Completions and Responses, with a scripted model behind it."""

import json
import secrets
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

TOKENS_IN, TOKENS_OUT = 100, 10


class Request(NamedTuple):
    prompt: str
    #: How many times the model has answered since that prompt.
    turn: int
    #: What the tools have answered since.
    results: list
    body: dict

    @property
    def max_tokens(self):
        names = "max_tokens", "max_completion_tokens", "max_output_tokens"
        return next(filter(None, map(self.body.get, names)), None)


def _text(content):
    return content if isinstance(content, str) else "".join(each["text"] for each in content)


def _read(body):
    prompt, turn, results, calling = "", 0, [], False
    for message in body.get("messages") or body["input"]:
        was_calling = calling
        calling = bool(message.get("tool_calls")) or message.get("type") == "function_call"
        turn += calling and not was_calling
        if message.get("role") == "user":
            prompt, turn, results = _text(message["content"]), 0, []
        elif message.get("role") == "tool" or message.get("type") == "function_call_output":
            results.append(_text(message.get("content", message.get("output"))))
    return Request(prompt, turn, results, body)


class ModelApi:
    """Makes each of `turns`' `(tool, arguments)` calls, then says what they answered, as JSON."""

    def __init__(self):
        self.turns = []
        self.requests = []
        #: The length of each response, unless its request allows less.
        self.tokens_out = TOKENS_OUT
        self.reports_usage = True
        #: Sees each request first. It may block, or return a status to fail with.
        self.on_request = lambda request: None

    def asked(self, prompt=None):
        return [each.turn for each in self.requests if prompt in (None, each.prompt)]

    def script(self, request):
        return self.turns[request.turn] if request.turn < len(self.turns) else []

    def answer(self, request):
        calls = [
            (f"call_{secrets.token_hex(6)}", name, json.dumps(arguments))
            for name, arguments in self.script(request)
        ]
        return calls, "" if calls else json.dumps(request.results)


def _completion(model, calls, text, streaming, written, cut):
    made = [
        {"index": index, "id": id, "type": "function", "function": {"name": n, "arguments": a}}
        for index, (id, n, a) in enumerate(calls)
    ]
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": written}
    usage["total_tokens"] = TOKENS_IN + written
    about = {"id": f"chat_{secrets.token_hex(6)}", "created": 1, "model": model}
    choice = {"index": 0, "finish_reason": "length" if cut else "tool_calls" if calls else "stop"}
    if not streaming:
        message = {"role": "assistant", "content": text or None, "tool_calls": made or None}
        choices = [{**choice, "message": message}]
        return {**about, "object": "chat.completion", "choices": choices, "usage": usage}
    about["object"] = "chat.completion.chunk"
    deltas = [{"tool_calls": [each]} for each in made] or [{"content": x} for x in _halves(text)]
    return [
        *(
            {**about, "choices": [{"index": 0, "delta": {"role": "assistant", **x}}]}
            for x in deltas
        ),
        {**about, "choices": [{**choice, "delta": {}}]},
        {**about, "choices": [], "usage": usage},
    ]


def _response(model, calls, text, streaming, written, cut):
    output = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": n, "arguments": a}
        for id, n, a in calls
    ]
    if not calls:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output = [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}]
        output[0]["status"] = "completed"
    usage = {
        "input_tokens": TOKENS_IN,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": TOKENS_IN + written,
    }
    response = {"id": f"resp_{secrets.token_hex(6)}", "object": "response", "created_at": 1}
    response |= {"model": model, "status": "completed", "output": output, "usage": usage}
    if cut:
        response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if not streaming:
        return response
    return [
        *({"type": "response.output_item.added", "item": each} for each in output),
        *({"type": "response.output_text.delta", "delta": x} for x in _halves(text) if x),
        {"type": f"response.{response['status']}", "response": response},
    ]


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


@contextmanager
def serving():
    api = ModelApi()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            with suppress(ConnectionError, json.JSONDecodeError):  # its client was killed
                self.respond(json.loads(self.rfile.read(int(self.headers["content-length"]))))

        def respond(self, body):
            api.requests.append(request := _read(body))
            if status := api.on_request(request):
                return self.send(status, {"error": {"message": "Not now."}})
            write = _response if self.path.endswith("/responses") else _completion
            written = min(api.tokens_out, request.max_tokens or api.tokens_out)
            calls, text = (
                ([], "Cut sh") if (cut := written < api.tokens_out) else api.answer(request)
            )
            made = write(body["model"], calls, text, body.get("stream"), written, cut)
            return self.send(200, made if api.reports_usage else {**made, "usage": None})

        def send(self, status, answer):
            streams = isinstance(answer, list)
            events = (f"data: {json.dumps(each)}\n\n" for each in answer)
            data = ("".join(events) if streams else json.dumps(answer)).encode()
            self.send_response(status)
            self.send_header("content-type", "text/event-stream" if streams else "application/json")
            self.send_header("content-length", str(len(data)))
            self.send_header("retry-after", "90")
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        api.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield api
        finally:
            server.shutdown()
