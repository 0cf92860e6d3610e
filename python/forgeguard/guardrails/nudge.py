"""What the model is told about a refused reply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Nudge:
    """A message to add to the conversation before the model is asked again.

    Attributes:
        role: `tool` if it answers a faulty call, and otherwise `user`.
        content: Its text.
        kind: `retry`, `unknown_tool`, `tool_arg_validation`, `step` or `prerequisite`.
        tier: For a `step`, how firm it is, from 1 to 3.
    """

    role: str
    content: str
    kind: str
    tier: int = 0
