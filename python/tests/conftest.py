import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest
from scripted import Model

ROOT = Path(__file__).parents[2]

# A background job ignores Ctrl-C, and the programs that the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(ROOT / "target/tmp/python-cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.delenv("FORGE_BACKEND_API_KEY", raising=False)
    (tmp_path / "work").mkdir()


@pytest.fixture
def model():
    with Model() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def python():
    """Starts a program in an interpreter of its own."""
    started = []

    def start(source, *arguments):
        Path("program.py").write_text(textwrap.dedent(source))
        pipe = subprocess.PIPE
        command = [sys.executable, "program.py", *arguments]
        started.append(subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True))
        return started[-1]

    yield start
    for program in started:
        program.kill()
        program.communicate()


class Sleeper:
    """A shell command that sleeps, and can be found among the processes."""

    def __init__(self):
        self.seconds = f"250.{os.getpid()}{time.monotonic_ns()}"
        self.command = f"sleep {self.seconds}"

    def runs(self):
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if path.read_bytes() == f"sleep\0{self.seconds}\0".encode():
                    return True
            except OSError:
                continue
        return False

    def comes_to(self, running):
        for _ in range(1200):
            if self.runs() == running:
                return True
            time.sleep(0.05)
        return False


@pytest.fixture
def sleeper():
    return Sleeper()
