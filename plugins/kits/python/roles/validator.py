from collections.abc import Iterator

from forgeguard_plugin import Call, Plugin, Problem, Turn

plugin = Plugin("my-plugin", version="0.1.0", description="Refuses calls that are left unfinished")


@plugin.validator()
def validate(text: str, calls: list[Call], turn: Turn) -> Iterator[Problem]:
    for call in calls:
        if "TODO" in call.arguments:
            yield Problem("unfinished", "Replace TODO with the real value.", call)
