"""Keeps a model's replies on disk, so that equal requests get equal replies and a run can be resumed."""

import json
import re
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

CHAT = "/v1/chat/completions"
TIMEOUT_SECONDS = 3600
CALL_ID = re.compile(r'"(id|tool_call_id)": "[^"]*"')


def send(url: str, body: Json | None = None) -> tuple[int, bytes]:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


class ReplyCache(ThreadingHTTPServer):
    """Stands in for the backend, and counts the inferences that it is asked for."""

    def __init__(self, backend_url: str, file: Path) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.backend_url, self.file = backend_url, file
        file.touch()
        with file.open(encoding="utf-8") as lines:
            self.replies: dict[str, str] = dict(map(json.loads, lines))
        self.inferences = 0
        self.lock = threading.Lock()

    def complete(self, request: Json) -> tuple[int, bytes]:
        # Servers and proxies make up call ids at random.
        key = CALL_ID.sub("", json.dumps(sorted(request.items())))
        if key not in self.replies:
            status, body = send(self.backend_url + CHAT, request)
            if status != 200:
                return status, body
            with self.lock, self.file.open("a", encoding="utf-8") as lines:
                self.replies[key] = body.decode()
                lines.write(json.dumps([key, self.replies[key]]) + "\n")
        with self.lock:
            self.inferences += 1
        return 200, self.replies[key].encode()


class Relay(BaseHTTPRequestHandler):
    server: ReplyCache

    def do_GET(self) -> None:
        self.respond(*send(self.server.backend_url + self.path))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != CHAT:
            return self.respond(*send(self.server.backend_url + self.path, request))
        is_streamed = request.pop("stream", False)
        for name in ["stream_options", "cache_prompt"]:
            request.pop(name, None)
        status, body = self.server.complete(request)
        if is_streamed and status == 200:
            self.respond(status, events(json.loads(body)), "text/event-stream")
        else:
            self.respond(status, body)

    def respond(self, status: int, body: bytes, media_type: str = "application/json") -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", media_type)
        self.end_headers()
        self.wfile.write(body)


def events(completion: Json) -> bytes:
    [choice] = completion["choices"]
    delta = choice["message"]
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
    piece = {"index": 0, "delta": delta, "finish_reason": choice["finish_reason"]}
    chunk = {**completion, "object": "chat.completion.chunk", "choices": [piece]}
    return "".join(f"data: {data}\n\n" for data in [json.dumps(chunk), "[DONE]"]).encode()
