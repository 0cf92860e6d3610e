import json

from forgeguard_plugin import (
    Parsed,
    Plugin,
    Problem,
    Rewrite,
    Span,
    Turn,
    catalog,
    files,
    find_secrets,
    http,
    mcp,
    note,
    process,
    replace_file,
    session,
    settings,
    state,
    tools,
)

plugin = Plugin(
    "probe", needs=["write", "net", "run", "session", "catalog", "mcp", "tools", "conversation"]
)


@plugin.parser(anywhere=["@probe", "«"], shield=True, streaming=True)
def parse(given, turn):
    text, spans = given.text, []
    if (start := text.find("«", given.start)) >= 0 and (end := text.find("»", start)) >= 0:
        spans.append(Span(start, end + 1, kind="reasoning", body=(start + 1, end)))
    if (start := text.find("@probe", given.start)) >= 0:
        spans.append(Span(start, len(text), problem=Problem("probe", "Not like that.")))
    return Parsed(spans, given.start)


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


@plugin.tool(read_only=True, parameters={"type": "object"}, meta=lambda: {"timeout-ms": 600_000})
def reach(deed: str, text: str):
    match deed:
        case "read":
            return files.locate(text).read_text()
        case "list":
            return " ".join(
                sorted(each.name + "/" * each.is_dir() for each in files.locate(text).iterdir())
            )
        case "read-many":
            found, absent = files.read_many(text, ["a.txt", ".env"])
            return f"{len(found)} {absent or 'none'}"
        case "move":
            files.lock([text, "data/moved.txt"])
            content = files.locate(text).read_bytes()
            files.change([files.Change("data/moved.txt", content, text), files.Change(text, None)])
            return "Moved."
        case "post":
            response = http.send("POST", text, headers={"x-probe": "1"}, body="å".encode())
            return f"{response.status} {response.text()}"
        case "run":
            report = process.run(text)
            return f"{report.exit_code} {report.stdout}"
        case "converse":
            started = process.start("head -n 1")
            process.write(started, text)
            report = process.read(started, 60_000)
            return f"{report.exit_code} {report.stdout}"
        case "keep":
            state.put("key", text.encode())
            return f"{state.take('key').decode()} {state.take('key') or 'none'}"
        case "call":
            return tools.call(
                next(name for name in tools.names() if name == "Read"), {"file_path": text}
            )
        case "plan":
            session.update_plan([{"step": text, "status": "pending"}])
            return session.tokens_remaining() or "none"
        case "ask":
            return session.ask([{"id": "q", "header": "Drink", "question": text}])
        case "catalog":
            return catalog.installable()[0]["id"]
        case "resource":
            return mcp.read_resource(text, "a:b")
