"""HTTP requests to the origins that the operator has granted."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._host import ask, bindings


@dataclass
class Response:
    """The names of its `headers` are in lower case, and a name may come more than once."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes

    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.body)


def send(
    method: str, url: str, *, headers: Mapping[str, str] | None = None, body: bytes = b""
) -> Response:
    """Follows no redirect. Raises `ToolError` if no response comes, and not for its status."""
    request = bindings("imports.http").Request(method, url, list((headers or {}).items()), body)
    response = ask("http", "send", request)
    return Response(response.status, list(response.headers), response.body)
