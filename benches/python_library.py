"""Times the Python package beside Forge, in one run. Both must be installed."""

from __future__ import annotations

import asyncio
import importlib
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pydantic import BaseModel

STEPS = 20
PORTS = [f"port{number}" for number in range(STEPS)]


class Port(BaseModel):
    port: str


class Model(BaseHTTPRequestHandler):
    """Looks up each port in turn, and reports the last one."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        step = sum(message["role"] == "tool" for message in messages)
        name = "tide" if step < STEPS - 1 else "report"
        function = {"name": name, "arguments": json.dumps({"port": PORTS[step]})}
        call = {"id": f"call{step:05}", "type": "function", "function": function}
        message = {"role": "assistant", "content": "", "tool_calls": [call]}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


def median_ms(work: Callable[[], object], times: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    once()
    return statistics.median(once() for _ in range(times)) * 1000


def import_ms(module: str) -> float:
    source = (
        f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    )
    runs = (subprocess.check_output([sys.executable, "-c", source]) for _ in range(11))
    return statistics.median(map(float, runs)) * 1000


def measure(module: str, url: str) -> dict[str, float]:
    lib: Any = importlib.import_module(module)
    guard = lib.Guardrails(["tide", "report"], "report", ["tide"])
    valid = [lib.ToolCall(tool="tide", args={"port": "Brest"})]
    written = lib.TextResponse(content='tide[ARGS]{"port": "Brest"}')

    def check(reply: object) -> None:
        assert guard.check(reply).action == "execute"

    tools = {
        name: lib.ToolDef(
            lib.ToolSpec(name=name, description=name, parameters=Port), lambda port: port
        )
        for name in ("tide", "report")
    }
    workflow = lib.Workflow("tides", "", tools, ["tide"], "report", "You look up tides.")
    context = lib.ContextManager(lib.TieredCompact(), 8192)
    runner = lib.WorkflowRunner(lib.OpenAICompatClient("mock", url), context, max_iterations=STEPS)
    loop = asyncio.new_event_loop()

    def run() -> None:
        assert loop.run_until_complete(runner.run(workflow, " ".join(PORTS))) == PORTS[-1]

    return {
        "import": import_ms(module),
        "check of a valid call": median_ms(lambda: check(valid), 2000),
        "check of a call in text": median_ms(lambda: check(written), 2000),
        f"run of {STEPS} steps": median_ms(run, 50),
    }


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    for module in ("forge", "forgeguard"):
        for name, ms in measure(module, f"http://127.0.0.1:{server.server_port}/v1").items():
            print(f"{module:11}{name:25}{ms:8.3f} ms")


if __name__ == "__main__":
    main()
