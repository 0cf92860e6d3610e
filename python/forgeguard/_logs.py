"""Passes the runtime's log to the logger `forgeguard`."""

from __future__ import annotations

import json
import logging
import os
import selectors
import threading

from forgeguard import _native

logger = logging.getLogger("forgeguard")

_readers: dict[int, threading.Thread] = {}


def follow() -> None:
    """Applies the logger's level, and has the lines read as they come."""
    _native.set_log_level(logger.getEffectiveLevel())
    if os.getpid() not in _readers:
        fileno = _native.log_fileno()
        reader = threading.Thread(target=_read, args=[fileno], name="forgeguard-log", daemon=True)
        if _readers.setdefault(os.getpid(), reader) is reader:
            reader.start()


def flush() -> None:
    for level, line in json.loads(_native.take_logs()):
        logger.log(level, "%s", line)


def _read(fileno: int) -> None:
    with selectors.PollSelector() as selector:
        selector.register(fileno, selectors.EVENT_READ)
        while selector.select():
            flush()
