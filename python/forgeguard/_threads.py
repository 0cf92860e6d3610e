"""Where code runs: async code on an event loop, and blocking code off it.

`run_sync` keeps one loop in a background thread, so it also works where a loop is running already,
as in a notebook. Its caller's thread runs the blocking tools, which keeps Ctrl-C and thread-bound
objects working.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

# For a cancelled run to end its processes. A tool that ignores cancellation is not waited for.
CLEANUP_SECONDS = 5


class _Caller:
    """A thread that waits in `run_sync`."""

    def __init__(self) -> None:
        self.work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.is_waiting = True


_caller: contextvars.ContextVar[_Caller | None] = contextvars.ContextVar("caller", default=None)
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that raises one of these stops its loop too. Its caller gets it from the task.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _background_loop() -> asyncio.AbstractEventLoop:
    if os.getpid() not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), loop) is loop:
            threading.Thread(
                target=_keep_running, args=[loop], name="forgeguard", daemon=True
            ).start()
        else:
            loop.close()
    return _loops[os.getpid()]


def run_sync(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Waits for `work`. If the wait is interrupted, the work is cancelled."""
    loop, caller, process = _background_loop(), _Caller(), os.getpid()
    if asyncio._get_running_loop() is loop:
        # An async tool has made a blocking call, and holds the usual loop up until it returns.
        return _run_on_own_loop(work)
    tasks: list[asyncio.Task[T]] = []
    ended = threading.Event()

    def end(task: asyncio.Task[T]) -> None:
        if not task.cancelled():
            task.exception()
        ended.set()
        caller.work.put(None)

    def begin() -> None:
        _caller.set(caller)
        tasks.append(loop.create_task(work()))
        tasks[0].add_done_callback(end)

    try:
        loop.call_soon_threadsafe(begin, context=contextvars.copy_context())
        while (call := caller.work.get()) is not None:
            call()
            if os.getpid() != process:
                raise RuntimeError("a run cannot go on in a process that its tool has forked")
    except BaseException:
        if os.getpid() == process:
            loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
            ended.wait(CLEANUP_SECONDS)
        raise
    finally:
        caller.is_waiting = False
    return tasks[0].result()


def _run_on_own_loop(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: asyncio.run(work())).result()


def leave_caller() -> None:
    """Gives this task's blocking calls threads of their own, so that they can overlap or be left."""
    _caller.set(None)


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a sync or async function of the user's, and never blocks the loop."""
    if is_async(function):
        return await function(*args, **kwargs)
    value, error = await _off_loop(lambda: function(*args, **kwargs))
    if error is not None:
        raise error
    return await value if inspect.isawaitable(value) else value


def _off_loop(function: Callable[[], Any]) -> asyncio.Future[tuple[Any, BaseException | None]]:
    loop, context, caller = asyncio.get_running_loop(), contextvars.copy_context(), _caller.get()
    future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def settle(value: Any, error: BaseException | None) -> None:
        if not future.done():
            future.set_result((value, error))

    def work(caught: type[BaseException]) -> None:
        value, error = None, None
        try:
            value = None if future.done() else function()
        except caught as raised:
            error = raised
        # The loop may have closed while a cancelled tool ran on.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(settle, value, error)

    if caller is not None and caller.is_waiting:
        caller.work.put(lambda: work(Exception))
    else:
        # Not the loop's executor, for which a stuck tool would hold up the interpreter's exit.
        threading.Thread(target=context.run, args=[work, BaseException], daemon=True).start()
    return future
