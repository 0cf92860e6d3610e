import json

from forgeguard_plugin import (
    Plugin,
    Problem,
    Rewrite,
    Span,
    Turn,
    find_secrets,
    note,
    replace_file,
    settings,
)

plugin = Plugin("probe", needs=["write", "conversation"])


@plugin.parser(anywhere=["@probe"])
def parse(text, turn):
    yield Span(text.index("@probe"), len(text), problem=Problem("probe", "Not like that."))


@plugin.validator(phase="repair", runs_on="replies")
def validate(text, calls, turn):
    if text == "Doubt me.":
        last = turn.messages(1)[0]
        return [Problem("probe", f"{last.index} {last.source} {last.text}", advisory=True)]
    if not calls or not turn.check(calls[0]):
        return []
    call = calls[0]
    if call.name not in turn.tool_names():
        call.name = "get_weather"
        note("renamed", call.name)
        return Rewrite(calls)
    found = [
        turn.tool(call.name)["parameters"]["required"][0],
        turn.check(call)[0].code,
        turn.history(1)[0]["calls"][0]["name"],
        json.dumps(turn.has_succeeded("read_file", ("path", "a"))),
        str(turn.facts()["attempt"]),
        settings()["tone"],
    ]
    return [Problem("probe", " ".join(found), call)]


@plugin.tool(name="probe")
def run(deed: str, turn: Turn, text: str | None = None):
    if deed == "crash":
        raise RuntimeError("on purpose")
    if deed == "secrets" and "probe" in turn.tool_names():
        return len(find_secrets(text)[0])
    replace_file(deed, text.encode())
    return "Saved."
