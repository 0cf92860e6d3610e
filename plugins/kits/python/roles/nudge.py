from typing import Any

from forgeguard_plugin import Plugin, Turn

plugin = Plugin("my-plugin", version="0.1.0", description="Asks for a retry in few words")


@plugin.nudge()
def render(kind: str, data: dict[str, Any], turn: Turn) -> str | None:
    if kind != "retry" or not data["problems"]:
        return None
    return "\n".join(["Fix this and try again:", *(each["message"] for each in data["problems"])])
