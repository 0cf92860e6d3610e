"""Scores a real model alone, through Forge and through forgeguard, and prints a Markdown table."""

import argparse
import contextlib
import random
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from replies import TIMEOUT_SECONDS, ReplyCache, send
from suites import Bfcl, ToolEvalBench

RESAMPLES = 10_000


@contextlib.contextmanager
def proxy(command: list[str], backend_url: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    flags = [f"--backend-url={backend_url}", f"--backend-timeout={TIMEOUT_SECONDS}"]
    with subprocess.Popen([*command, *flags, f"--port={port}"], stdout=sys.stderr) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            while not is_up(url):
                if process.poll() is not None:
                    sys.exit(f"`{' '.join(command)}` ended before it served a request")
                time.sleep(0.5)
            yield url
        finally:
            process.terminate()


def is_up(url: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(send(f"{url}/health"))
    return False


def with_interval(scores: list[float], sign: str = "") -> str:
    """The mean in percent, and its 95% interval by resampling the tasks."""
    rng = random.Random(0)
    means = [statistics.fmean(rng.choices(scores, k=len(scores))) for _ in range(RESAMPLES)]
    low, *_, high = statistics.quantiles(means, n=40)
    figures = [f"{100 * value:{sign}.1f}" for value in [statistics.fmean(scores), low, high]]
    return "{} ({} to {})".format(*figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forgeguard", help="the binary to measure")
    parser.add_argument("backend_url", help="a llama-server, such as http://127.0.0.1:8080")
    parser.add_argument("replies", type=Path, help="a file of this model's and template's own")
    parser.add_argument("--each", type=int, default=20, help="BFCL tasks in each category")
    parser.add_argument("--seed", type=int, default=2, help="chooses the BFCL tasks")
    parser.add_argument("--parallel", type=int, default=4, help="requests at a time")
    parser.add_argument(
        "--skip", nargs="+", default=[], choices=["BFCL", "tool-eval-bench", "Forge"]
    )
    options = parser.parse_args()

    cache = ReplyCache(options.backend_url, options.replies)
    if not is_up(options.backend_url):
        sys.exit(f"no server answers at {options.backend_url}")
    threading.Thread(target=cache.serve_forever, daemon=True).start()
    suites: dict[str, Callable[[str], list[float]]] = {
        "BFCL": Bfcl(options.each, options.seed, options.parallel),
        "tool-eval-bench": ToolEvalBench(options.parallel),
    }
    with (
        proxy([sys.executable, "-m", "forge.proxy"], cache.url) as forge,
        proxy([options.forgeguard, "proxy"], cache.url) as forgeguard,
    ):
        print("| Suite | Arm | Score, % | Gain over the model alone | Inferences |")
        print("| --- " * 5 + "|")
        for name, suite in suites.items():
            alone: list[float] = []
            for arm, url in [("Alone", cache.url), ("Forge", forge), ("forgeguard", forgeguard)]:
                if name in options.skip or arm in options.skip:
                    continue
                cache.inferences = 0
                scores = suite(url)
                gains = [score - base for score, base in zip(scores, alone)]
                gain = with_interval(gains, "+") if alone else ""
                alone = alone or scores
                row = [name, arm, with_interval(scores), gain, str(cache.inferences)]
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
