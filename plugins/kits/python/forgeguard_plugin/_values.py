"""What plugins take and return. `plugin.wit` lists the keys of each `meta`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Source = Literal["system", "user", "model", "tool", "guard"]


def require_text(value: object, *fields: str) -> None:
    """Fails where the value is made, since the bindings would fail with no traceback."""
    for name in fields:
        if not isinstance(given := getattr(value, name), str):
            owner, kind = type(value).__name__, type(given).__name__
            raise TypeError(f"`{owner}.{name}` must be a str, not {kind}; `json.dumps` makes one")


@dataclass
class Call:
    """A request by the model to run a tool. `arguments` is text, and perhaps not JSON yet."""

    name: str
    arguments: str
    id: str = ""
    meta: str = ""

    def __post_init__(self) -> None:
        require_text(self, "name", "arguments")

    def decode(self) -> Any:
        """The arguments as a value, or None if they are not JSON."""
        try:
            return json.loads(self.arguments)
        except json.JSONDecodeError:
            return None


@dataclass
class Message:
    """A message of the conversation. `attachments` counts its images and files."""

    index: int
    source: Source
    text: str
    reasoning: str
    calls: list[Call]
    call_id: str | None
    is_error: bool
    attachments: int
    role: str


@dataclass
class Problem:
    """A reason not to deliver a reply. With no `call` it is the whole reply's.

    An `advisory` one is a doubt. It costs one retry, and the reply is delivered if the model insists.
    """

    code: str
    message: str
    call: Call | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    advisory: bool = False

    def __post_init__(self) -> None:
        require_text(self, "code", "message")


@dataclass
class Rewrite:
    """The answer of a validator in the repair phase that replaces all the calls."""

    calls: Sequence[Call]


@dataclass
class Span:
    """`text[start:end]`, and what it stands for: `calls`, or an attempt with a `problem`.

    Give `kind` for text that is neither. `"quoted"` and `"reasoning"` need `shield=True`.
    `anchor` is where the marker stands, if not at the start, and `body` is the part of reasoning
    that is no markup.
    """

    start: int
    end: int
    calls: Sequence[Call] = ()
    problem: Problem | None = None
    kind: Literal["drop", "quoted", "reasoning"] | None = None
    anchor: int | None = None
    body: tuple[int, int] | None = None


@dataclass
class Input:
    """What a streaming parser reads. The text before `start` is only context."""

    text: str
    start: int
    channel: Literal["content", "reasoning"]
    complete: bool
    state: str


@dataclass
class Parsed:
    """Its answer. While the reply streams, the client does not see the text from `hold_from` on."""

    spans: Sequence[Span]
    hold_from: int
    state: str = ""


@dataclass
class Output:
    """The result of running a tool. The model reads `content`; `structured` is for programs."""

    content: str
    is_error: bool = False
    structured: Any = None
    meta: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_text(self, "content")


class ToolError(Exception):
    """Ends a tool call with a message for the model. A workflow may retry some `kind`s."""

    def __init__(self, message: str, kind: str = "failed") -> None:
        super().__init__(message)
        self.kind = kind
