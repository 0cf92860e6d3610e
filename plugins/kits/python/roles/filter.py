from itertools import groupby

from forgeguard_plugin import Call, Output, Plugin, Turn

plugin = Plugin("my-plugin", version="0.1.0", description="Drops lines that repeat the one before")


@plugin.filter()
def apply(call: Call, output: Output, turn: Turn) -> Output:
    output.content = "\n".join(line for line, _ in groupby(output.content.split("\n")))
    output.structured = None  # This copy for programs would still hold what was dropped.
    return output
