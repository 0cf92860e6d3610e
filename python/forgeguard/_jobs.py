"""Follows a job of the runtime to its end, and answers its questions on the way."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from forgeguard import _logs, _native
from forgeguard.errors import (
    BackendError,
    ConfigError,
    ForgeError,
    StreamError,
    ThinkingNotSupportedError,
)

Handler = Callable[[Any], Awaitable[Any]]


def encode(value: object) -> bytes:
    """A lone surrogate, as in a file name that is not UTF-8, becomes a question mark."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)
    return text.encode(errors="replace")


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def encode_settings(settings: Mapping[str, Any]) -> bytes:
    for name, value in settings.items():
        try:
            encode(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"`{name}`: {error}") from None
    return encode(settings)


def general_error(failure: dict[str, Any]) -> Exception:
    if failure["kind"] == "config":
        return ConfigError(failure["message"])
    if failure["kind"] == "backend":
        details, message = failure["details"] or {}, failure["message"]
        if "does not support thinking" in message:
            return ThinkingNotSupportedError(details.get("status"), message)
        return (StreamError if details.get("is_broken") else BackendError)(
            details.get("status"), message
        )
    return ForgeError(failure["message"])


async def finish(
    start: Callable[[], _native.Job],
    handlers: Mapping[str, Handler] | None = None,
    explain: Callable[[dict[str, Any]], Exception] = general_error,
) -> Any:
    """Returns the job's result. Whatever ends the wait early, the job is stopped.

    Notices are handled in order. Each question gets a task, since several may be open at once.
    """
    _logs.follow()
    loop, job, woken = asyncio.get_running_loop(), start(), asyncio.Event()
    fileno, known = job.fileno(), handlers or {}
    answering: dict[int, asyncio.Task[None]] = {}
    raised: list[BaseException] = []

    async def answer(number: int, kind: str, data: Any) -> None:
        try:
            job.answer(number, encode(await known[kind](data) if kind in known else None))
        except BaseException as error:  # noqa: BLE001 (it is raised again below)
            # A question that is no longer listed was withdrawn, and has been cancelled.
            if number in answering:
                raised.append(error)
                woken.set()
        finally:
            answering.pop(number, None)

    loop.add_reader(fileno, woken.set)
    try:
        while True:
            await woken.wait()
            woken.clear()
            if raised:
                raise raised[0]
            for kind, data, number in json.loads(job.take()):
                if kind == "done":
                    return data
                if kind == "failed":
                    raise explain(data)
                if kind == "withdrawn" and data in answering:
                    answering.pop(data).cancel()
                elif number is not None:
                    answering[number] = loop.create_task(answer(number, kind, data))
                elif kind in known:
                    await known[kind](data)
    finally:
        job.stop()
        _logs.flush()
        unfinished = [answering.pop(number) for number in list(answering)]
        if not loop.is_closed():
            loop.remove_reader(fileno)
            # So that a tool's `finally` has run by the time that the caller goes on.
            if [task for task in unfinished if task.cancel()]:
                await asyncio.wait(unfinished)
