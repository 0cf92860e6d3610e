"""The loaded plugins for one set of settings."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Generic, Protocol, TypeVar

from forgeguard import _jobs, _native
from forgeguard._threads import run_sync
from forgeguard.errors import ConfigError

SHARED_RUNTIMES = 8


class _Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T")
N = TypeVar("N", bound=_Closable)


def checked(make: Callable[[], T]) -> T:
    try:
        return make()
    except ValueError as error:
        raise ConfigError(str(error)) from None


def with_key_from_environment(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"backend_api_key": os.environ.get("FORGE_BACKEND_API_KEY"), **settings}


def close_native(native: _Closable) -> None:
    """Daemon threads may still be using it when the interpreter exits."""
    main = threading.main_thread()
    if threading.current_thread() is main and not main.is_alive():
        _native.note_exit()
    native.close()


class Resource(Generic[N]):
    """A native object that is closed at exit, and made again after `close` or in a forked child."""

    def __init__(self, make: Callable[[], N]) -> None:
        self._make = make
        self._held: dict[int, tuple[N, Callable[[], None]]] = {}
        self.get()

    def get(self) -> N:
        held = self._held.get(os.getpid())
        if held is None:
            native = checked(self._make)
            held = self._held.setdefault(
                os.getpid(), (native, weakref.finalize(self, close_native, native))
            )
        return held[0]

    def close(self) -> None:
        if held := self._held.pop(os.getpid(), None):
            held[1]()


class Runtime(Resource[_native.Runtime]):
    """It takes the settings that `command` does."""

    def __init__(self, settings: Mapping[str, Any] | bytes, command: str = "run") -> None:
        written = settings if isinstance(settings, bytes) else _jobs.encode_settings(settings)
        # A grant must not move if the runtime is made again in another working directory.
        folder = os.getcwd()
        super().__init__(lambda: _native.Runtime(written, command, folder))

    async def load(self) -> _native.Runtime:
        native = self.get()
        if not native.is_loaded():
            await _jobs.finish(native.load)
        return native

    def load_sync(self) -> _native.Runtime:
        native = self.get()
        return native if native.is_loaded() else run_sync(self.load)


def shared_runtime(settings: Mapping[str, Any], command: str = "run") -> Runtime:
    """Forge's programs make a runner or guardrails for each task, and must not load plugins each time."""
    return _shared(_jobs.encode_settings(settings), command, os.getcwd())


@functools.lru_cache(SHARED_RUNTIMES)
def _shared(settings: bytes, command: str, _folder: str) -> Runtime:
    return Runtime(settings, command)
