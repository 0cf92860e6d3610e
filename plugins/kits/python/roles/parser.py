import re
from collections.abc import Iterator

from forgeguard_plugin import Call, Plugin, Span, Turn

plugin = Plugin("my-plugin", version="0.1.0", description="Reads `@run TOOL {arguments}` lines")

CALL = re.compile(r"^@run (\S+) (.+)", re.MULTILINE)


@plugin.parser(line_start="@run ")
def parse(text: str, turn: Turn) -> Iterator[Span]:
    for found in CALL.finditer(text):
        yield Span(found.start(), found.end(), [Call(name=found[1], arguments=found[2])])
