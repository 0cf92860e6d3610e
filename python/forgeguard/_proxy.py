"""The proxy, inside this process."""

from __future__ import annotations

import os
from typing import Any

from forgeguard import _jobs, _native, _threads
from forgeguard._runtime import Resource, with_key_from_environment


class Proxy:
    """A context manager, sync or async, that serves the proxy and gives its base URL."""

    def __init__(self, settings: dict[str, Any]) -> None:
        written = _jobs.encode_settings(with_key_from_environment({"port": 0, **settings}))
        folder = os.getcwd()
        self._native = Resource(lambda: _native.Proxy(written, folder))
        self._entries = 0

    async def __aenter__(self) -> str:
        url = await _jobs.finish(self._native.get().start)
        self._entries += 1
        return f"{url}/v1"

    async def __aexit__(self, *_: object) -> None:
        await _threads.call(self.__exit__)

    def __enter__(self) -> str:
        return _threads.run_sync(self.__aenter__)

    def __exit__(self, *_: object) -> None:
        self._entries -= 1
        if not self._entries:
            self._native.close()


def proxy(backend_url: str | None = None, **settings: Any) -> Proxy:
    """Guards another library's requests: `with proxy("http://127.0.0.1:8080") as base_url: …`.

    Args:
        backend_url: The model server's root.
        **settings: Other keys of the config file, or `config` for such a file. `port` is a free one
            unless you set it.
    """
    return Proxy({"backend_url": backend_url, **settings})
