"""The sandboxed tools, for a loop of your own."""

from __future__ import annotations

import json
import os
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from forgeguard import _jobs, _native, _threads
from forgeguard._arguments import check_count, check_type
from forgeguard._runtime import Runtime, close_native
from forgeguard.session import ToolSession, check_session, session_handlers

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class ToolResult:
    """What a tool gave. The model is meant to read `content`, and a program `structured`."""

    content: str
    is_error: bool = False
    structured: Any = None

    def to_dict(self) -> dict[str, Any]:
        """The same as a dictionary, which has `structured` only if the tool gave it."""
        return {name: value for name, value in vars(self).items() if value is not None}


class ForgeEnvironment:
    """The tools for one conversation, with its processes and what it has read.

    Args:
        cwd: The folder that tools may read, and in which relative paths start.
        session: Gets the tools' questions and requests for approval.
        auto_approve: Approves calls and commands within the grants, and never widens those.
        **settings: Further grants such as `allow_write=["."]` and `allow_run=True`, and other keys
            of the config file.
    """

    def __init__(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        session: ToolSession | None = None,
        auto_approve: bool = False,
        **settings: Any,
    ) -> None:
        check_type("cwd", cwd, str, os.PathLike)
        check_type("auto_approve", auto_approve, bool)
        check_session("session", session)
        self.cwd = cwd
        self.session = session
        self.auto_approve = auto_approve
        self._runtime = Runtime({"workspace": cwd, **settings}, "tool")
        self._natives: dict[int, _native.Environment] = {}
        weakref.finalize(self, _close_all, self._natives)

    @classmethod
    def ephemeral(cls, cwd: str | os.PathLike[str] = ".", **settings: Any) -> ForgeEnvironment:
        """One with no session, that approves whatever its grants allow."""
        return cls(cwd, auto_approve=True, **settings)

    def runtime(self) -> ForgeEnvironment:
        """This same object, for programs that were written for Pulsing Forge."""
        return self

    def tools(self) -> list[dict[str, Any]]:
        """The offered tools, as the `tools` of a Chat Completions request."""
        tools: list[dict[str, Any]] = json.loads(_threads.run_sync(self._load).tools())
        return tools

    def tool_names(self) -> list[str]:
        """The names of the offered tools, sorted."""
        return sorted(tool["function"]["name"] for tool in self.tools())

    def call_tool(self, name: str, arguments: dict[str, Any] | str | None = None) -> ToolResult:
        """Runs one call. Bad arguments, denials and timeouts are results with `is_error` set.

        `arguments` may also be the JSON text that a model wrote, which is repaired if need be.
        """
        return _threads.run_sync(lambda: self.acall_tool(name, arguments))

    async def acall_tool(
        self, name: str, arguments: dict[str, Any] | str | None = None
    ) -> ToolResult:
        """The same as `call_tool`, for async code. Cancelling it stops the tool."""
        check_type("name", name, str)
        check_type("arguments", arguments, dict, str, None)
        text = arguments if isinstance(arguments, str) else _jobs.encode(arguments or {}).decode()
        native, tell_tokens = await self._load(), getattr(self.session, "tokens_remaining", None)
        tokens = await _threads.call(tell_tokens) if tell_tokens else None
        if tokens is not None:
            tokens = check_count("tokens_remaining", max(tokens, 0))
        handlers = session_handlers(self.session, self.auto_approve)
        output = await _jobs.finish(lambda: native.call(name, text, tokens), handlers)
        return ToolResult(output["content"], output["is_error"], output.get("structured"))

    def close(self) -> None:
        """Ends its processes and MCP servers. A later call starts a new conversation."""
        _close_all(self._natives)
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _load(self) -> _native.Environment:
        runtime = await self._runtime.load()
        known = self._natives.get(os.getpid())
        return known or self._natives.setdefault(os.getpid(), runtime.environment())


def _close_all(natives: dict[int, _native.Environment]) -> None:
    while natives:
        close_native(natives.popitem()[1])
