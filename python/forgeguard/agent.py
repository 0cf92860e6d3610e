"""The short way to a guarded agent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from forgeguard import _jobs, _native, _threads
from forgeguard._arguments import (
    as_list,
    as_names,
    check_callback,
    check_count,
    check_known,
    check_type,
)
from forgeguard._run import Run, Task
from forgeguard._runtime import Runtime, checked, with_key_from_environment
from forgeguard.core.messages import Message, MessageMeta, MessageRole, MessageType
from forgeguard.core.workflow import Prerequisite, ToolDef
from forgeguard.errors import ConfigError
from forgeguard.session import ToolSession, check_session
from forgeguard.tools.function import Tool

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class RunResult:
    """The end of a run.

    Attributes:
        text: The model's answer, or the terminal tool's result as text.
        value: What a terminal function returned, and otherwise the same as `text`.
        messages: The conversation, which another run can take as its `history`.
    """

    text: str
    value: Any
    messages: list[Message] = field(repr=False)

    def __str__(self) -> str:
        return self.text


class Agent:
    """A model with tools, under the guard. Make one and share it: its runs are independent.

    Args:
        instructions: The system prompt.
        tools: Python functions, and the names of sandboxed or MCP tools, such as `"Read"` and
            `"mcp__git__*"`.
        backend_url: The model server's root.
        model: The model to ask for.
        required_steps: Tools that must succeed before a terminal one.
        terminal_tool: The tool or tools whose success ends a run. With none, an answer ends it.
        prerequisites: For each tool that has to wait, what it waits for.
        verify: A shell command that must pass before a run may finish. It needs `allow_run=True`.
        max_iterations: How often a run may ask the model, retries included.
        max_tool_errors: How many steps in a row may have a failed call.
        sampling: Members to add to each request, such as `temperature`.
        context: The `[context]` table of a workflow file.
        recovery: Its `[recovery]` table.
        tool_rules: The `[tools]` table of the config file, such as `{"Bash": {"approval": "ask"}}`.
        tool_session: Gets the tools' questions and requests for approval.
        on_event: A sync or async function that gets each event of a run, as a dictionary.
        **settings: Grants such as `workspace="notes"`, other keys of the config file, or `config`
            for such a file.
    """

    def __init__(
        self,
        instructions: str = "",
        tools: Iterable[str | ToolDef | Callable[..., Any]] = (),
        *,
        backend_url: str | None = None,
        model: str | None = None,
        required_steps: Iterable[str] = (),
        terminal_tool: str | Iterable[str] = (),
        prerequisites: Mapping[str, Sequence[Prerequisite]] | None = None,
        verify: str | None = None,
        max_iterations: int = 30,
        max_tool_errors: int | None = None,
        sampling: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        recovery: Mapping[str, Any] | None = None,
        tool_rules: Mapping[str, Mapping[str, Any]] | None = None,
        tool_session: ToolSession | None = None,
        on_event: Callable[[dict[str, Any]], object] | None = None,
        **settings: Any,
    ) -> None:
        check_type("instructions", instructions, str)
        check_type("prerequisites", prerequisites, Mapping, None)
        check_type("tool_rules", tool_rules, Mapping, None)
        check_session("tool_session", tool_session)
        check_callback("on_event", on_event)
        offered = [_as_tool(index, tool) for index, tool in enumerate(as_list("tools", tools))]
        names = [tool if isinstance(tool, str) else tool.name for tool in offered]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f"`tools` has {twice[0]!r} twice")
        self._functions = {tool.name: tool for tool in offered if isinstance(tool, ToolDef)}
        needs = {name: list(tool.prerequisites) for name, tool in self._functions.items()}
        for name, more in (prerequisites or {}).items():
            needs.setdefault(name, []).extend(as_list(f"prerequisites[{name!r}]", more))
        self._workflow: dict[str, Any] = {
            "tools": names,
            "required_steps": as_list("required_steps", required_steps, str),
            "terminal_tool": as_names("terminal_tool", terminal_tool),
            "prerequisites": {name: own for name, own in needs.items() if own},
            "verify": verify,
            "max_iterations": check_count("max_iterations", max_iterations, least=1),
            "max_tool_errors": max_tool_errors,
            "sampling": sampling,
            "context": context,
            "recovery": recovery,
        }
        # What a pattern stands for is known only once the plugins are loaded.
        if not any(name.endswith("*") for name in names):
            for key in ("required_steps", "terminal_tool", "prerequisites"):
                check_known(key, self._workflow[key], names)
            check_known(
                "tool_rules", (key for key in tool_rules or {} if not key.endswith("*")), names
            )
        checked(lambda: _native.check_workflow(_jobs.encode_settings(self._workflow)))
        own = {"backend_url": backend_url, "model": model, "max_tool_errors": max_tool_errors}
        self._runtime = Runtime(with_key_from_environment({**own, "tools": tool_rules, **settings}))
        self._instructions, self._tool_session, self._on_event = (
            instructions,
            tool_session,
            on_event,
        )

    async def run(
        self, task: str, *, history: Iterable[Message] | None = None, session: str | None = None
    ) -> RunResult:
        """Carries out a task. Cancelling this stops the model, the tool and its processes.

        Args:
            task: What the user asks for.
            history: The `messages` of an earlier result, to go on from.
            session: A name under which the conversation is stored, and from which it goes on.

        Raises:
            ForgeError: The task could not be done. Its subclasses tell why.
        """
        check_type("task", task, str)
        check_type("session", session, str, None)
        messages = None
        if history is not None:
            if session is not None:
                raise ConfigError("a `session` has its own history, so leave `history` out")
            earlier = as_list("history", history, Message)
            messages = [
                Message(
                    MessageRole.SYSTEM, self._instructions, MessageMeta(MessageType.SYSTEM_PROMPT)
                ),
                *(message for message in earlier if message.role != MessageRole.SYSTEM),
                Message(MessageRole.USER, task, MessageMeta(MessageType.USER_INPUT)),
            ]
        work = Task(self._workflow, self._functions, self._instructions, task, messages, session)
        run = Run(work, on_event=self._on_event, tool_session=self._tool_session)
        text, value = await run.finish(self._runtime)
        return RunResult(text, value, run.transcript.messages)

    def run_sync(
        self, task: str, *, history: Iterable[Message] | None = None, session: str | None = None
    ) -> RunResult:
        """The same as `run`, for code that is not async. Ctrl-C stops it."""
        return _threads.run_sync(lambda: self.run(task, history=history, session=session))

    def close(self) -> None:
        """Ends its MCP servers and any backend that it has started. A later run starts them again."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _as_tool(index: int, tool: str | ToolDef | Callable[..., Any]) -> str | ToolDef:
    if isinstance(tool, str | ToolDef):
        return tool
    if not callable(tool):
        raise TypeError(f"`tools[{index}]` must be a function or a name, not {type(tool).__name__}")
    return Tool(tool)
