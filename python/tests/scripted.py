"""A Chat Completions server whose model follows a script."""

import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    status: int = 200
    is_cut: bool = False
    # The reply waits until this is set.
    gate: threading.Event | None = None


def call(name, /, **arguments):
    return Reply(calls=[(name, arguments)])


class Model(ThreadingHTTPServer):
    """Gives the replies of `script` in order, and then the last one again. It may be a function."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = []
        self.requests = []
        self.headers = []
        self.ids = itertools.count()
        self.asked = threading.Event()

    def says(self, *replies):
        self.script, self.requests = list(replies), []
        return self

    def reply_to(self, request):
        self.requests.append(request)
        self.asked.set()
        if callable(self.script):
            return self.script(request)
        reply = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        return Reply(reply) if isinstance(reply, str) else reply

    def last_text(self):
        return self.requests[-1]["messages"][-1]["content"]

    def handle_error(self, request, client_address):
        """A cancelled run hangs up."""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        models = {"data": [{"id": "small", "max_model_len": 32768}]}
        self.send(200 if self.path == "/v1/models" else 404, "application/json", json.dumps(models))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path not in ("/v1/chat/completions", "/v4/chat/completions", "/api/chat"):
            return self.send(404, "application/json", "{}")
        self.server.headers.append(self.headers)
        reply = self.server.reply_to(request)
        if reply.gate:
            reply.gate.wait(60)
        if reply.status != 200:
            error = {"error": {"message": reply.text}}
            return self.send(reply.status, "application/json", json.dumps(error))
        if self.path == "/api/chat":
            calls = [{"function": {"name": name, "arguments": own}} for name, own in reply.calls]
            message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
            line = json.dumps({"message": message, "done": not reply.is_cut, "done_reason": "stop"})
            return self.send(200, "application/x-ndjson", line + "\n")
        calls = [
            {
                "index": index,
                "id": f"call{next(self.server.ids):05}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(reply.calls)
        ]
        head = {"id": "reply", "created": 1, "model": "small"}
        end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        if not request.get("stream"):
            message = {"role": "assistant", "content": reply.text, "tool_calls": calls or None}
            whole = {**head, "object": "chat.completion", "choices": [{**end, "message": message}]}
            return self.send(200, "application/json", json.dumps(whole))
        deltas = [{"reasoning_content": reply.reasoning}] if reply.reasoning else []
        deltas += [{"content": reply.text[at : at + 8]} for at in range(0, len(reply.text), 8)]
        deltas += [{"tool_calls": [made]} for made in calls]
        choices = [{"index": 0, "delta": delta} for delta in deltas] + [{**end, "delta": {}}]
        events = [json.dumps({**head, "choices": [choice]}) for choice in choices] + ["[DONE]"]
        self.send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))
