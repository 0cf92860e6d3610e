import asyncio
import contextvars
import json
import logging
import pickle
import sys
import threading
import traceback
from pathlib import Path

import pytest
from forgeguard import (
    Agent,
    BackendError,
    ConfigError,
    ToolExecutionError,
    ToolSession,
    tool,
)
from scripted import Reply, call

TASK = "When is high tide in Brest?"
LOOK = call("tide", port="Brest")


def tide(port: str) -> dict:
    """Gives the next high tide."""
    return {"port": port, "time": "noon"}


def test_a_call_in_text_is_rescued_and_its_result_reaches_the_model(model):
    model.says(
        '<tool_call>{"name": "tide", "arguments": {"port": "Brest"}}</tool_call>', "At noon."
    )
    result = Agent("Use {braces}.", [tide], backend_url=model.url).run_sync(TASK)
    assert (str(result), result.value) == ("At noon.", "At noon.")
    assert json.loads(model.last_text()) == {"port": "Brest", "time": "noon"}
    assert model.requests[0]["messages"][0] == {"role": "system", "content": "Use {braces}."}


def test_functions_sandboxed_tools_and_mcp_tools_mix(model):
    Path("work/port.txt").write_text("Brest")
    Path("server.py").write_text(
        "from mcp.server.mcpserver import MCPServer\n"
        "server = MCPServer('sea')\n"
        "@server.tool()\n"
        "def depth(port: str) -> str: return 'twelve metres'\n"
        "server.run()\n"
    )
    read, depth = call("Read", file_path="port.txt"), call("mcp__sea__depth", port="Brest")
    model.says(read, LOOK, depth, "Done.")
    servers = {"sea": {"command": sys.executable, "args": ["server.py"], "required": True}}
    tools = [tide, "Read", "mcp__sea__*"]
    with Agent("", tools, backend_url=model.url, workspace="work", mcp_servers=servers) as agent:
        messages = agent.run_sync("Read port.txt, and look that port up.").messages
    results = [message.content for message in messages if message.tool_name]
    assert all(
        part in text for part, text in zip(["Brest", "noon", "twelve"], results, strict=True)
    )


def test_a_terminal_function_gives_its_own_value_and_history_goes_on(model):
    found = b"\x89PNG"

    def report(text: str) -> object:
        return found

    model.says("Hm.", LOOK, call("report", text="Noon"))
    agent = Agent("Be brief.", [tide, report], backend_url=model.url, terminal_tool="report")
    first = agent.run_sync(TASK)
    assert first.value is found
    agent.run_sync("Say that again.", history=first.messages)
    roles = [message["role"] for message in model.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "tool", "user"]


def test_a_session_outlives_its_agent(model):
    model.says("Hello, Ann.")
    for task in ["I am Ann.", "Who am I?"]:
        Agent(backend_url=model.url).run_sync(task, session="ann")
    assert model.requests[-1]["messages"][0]["content"] == "I am Ann."


async def test_async_tools_run_on_the_callers_loop_and_sync_ones_do_not_block_it(model):
    loop, user, seen = asyncio.get_running_loop(), contextvars.ContextVar("user"), []
    user.set("ann")

    async def first() -> None:
        seen.append((asyncio.get_running_loop() is loop, user.get()))

    def second() -> None:
        ran = asyncio.run_coroutine_threadsafe(asyncio.sleep(0, True), loop).result(30)
        seen.append((ran, user.get()))

    model.says(call("first"), call("second"), "Done.")
    await Agent("", [first, second], backend_url=model.url).run("Run first and second.")
    assert seen == [(True, "ann")] * 2


async def test_run_sync_calls_sync_tools_on_its_callers_thread_even_inside_a_loop(model):
    inner, threads = Agent(backend_url=model.url), []

    def first() -> str:
        threads.append(threading.current_thread())
        return inner.run_sync("Hello").text

    async def second() -> str:
        return inner.run_sync("Hello").text

    model.says(call("first"), "one", call("second"), "two", "Done.")
    Agent("", [first, second], backend_url=model.url).run_sync("Run first and second.")
    assert (threads, model.last_text()) == ([threading.current_thread()], "two")


async def test_concurrent_runs_of_one_agent_keep_apart(model):
    def echo(text: str) -> str:
        return text

    model.script = lambda request: call("echo", text=request["messages"][0]["content"])
    agent = Agent("", [echo], backend_url=model.url, terminal_tool="echo")
    tasks = [f"task {number}" for number in range(5)]
    assert [result.value for result in await asyncio.gather(*map(agent.run, tasks))] == tasks


def test_a_tools_exception_is_the_cause_and_keeps_its_traceback(model):
    def tide(port: str) -> str:
        raise KeyError(port)

    model.says(LOOK)
    agent = Agent("", [tide], backend_url=model.url, max_tool_errors=1)
    with pytest.raises(ToolExecutionError) as raised:
        agent.run_sync(TASK)
    cause = raised.value.__cause__
    assert traceback.extract_tb(cause.__traceback__)[-1].line == "raise KeyError(port)"
    assert model.last_text().endswith("KeyError: 'Brest'")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.tool_name, copy.cause.args) == (str(raised.value), "tide", ("Brest",))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_can_exit_the_program(model, is_async):
    async def leave_async() -> None:
        sys.exit(3)

    leave = tool(name="leave")(leave_async if is_async else lambda: sys.exit(3))
    model.says(call("leave"), "Still here.")
    agent = Agent("", [leave], backend_url=model.url)
    with pytest.raises(SystemExit, match="3"):
        agent.run_sync("Leave.")
    assert agent.run_sync("Hello").text == "Still here."


async def test_a_tool_that_passes_its_timeout_is_cancelled(model):
    ended = []

    @tool(timeout=2)
    async def tide(port: str) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(port)

    model.says(LOOK, "The table is down.")
    await Agent("", [tide], backend_url=model.url).run(TASK)
    assert ended == ["Brest"] and "may have done part" in model.last_text()


def test_read_only_tools_run_at_once(model):
    both = threading.Barrier(2)

    @tool(read_only=True)
    def tide(port: str) -> int:
        return both.wait(30)

    model.says(Reply(calls=[("tide", {"port": "Brest"}), ("tide", {"port": "Calais"})]), "Done.")
    result = Agent("", [tide], backend_url=model.url).run_sync("Brest and Calais?")
    assert {message.content for message in result.messages if message.tool_name} == {"0", "1"}


def test_a_functions_call_needs_approval_like_any_other(model):
    class Refusing(ToolSession):
        def approve_call(self, name, arguments):
            asked.append((name, arguments))
            return False

    asked, rules = [], {"tide": {"approval": "ask"}}
    model.says(LOOK, "I may not.")
    agent = Agent("", [tide], backend_url=model.url, tool_rules=rules, tool_session=Refusing())
    agent.run_sync(TASK)
    assert asked == [("tide", {"port": "Brest"})] and "did not approve" in model.last_text()


def test_events_and_logs_reach_python(model, caplog):
    events = []
    model.says(LOOK, "At noon.")
    rules = {"tyde*": {"approval": "deny"}}
    agent = Agent("", [tide], backend_url=model.url, tool_rules=rules, on_event=events.append)
    agent.run_sync(TASK)
    names = [event["event"] for event in events]
    assert names == ["asking", "tool_started", "tool_finished", "asking", "finished"]
    [(logger, level, _)] = [record for record in caplog.record_tuples if "tyde" in record[2]]
    assert (logger, level) == ("forgeguard", logging.WARNING)


def test_a_refusal_has_the_backends_status_and_the_key_comes_from_the_environment(
    model, monkeypatch
):
    monkeypatch.setenv("FORGE_BACKEND_API_KEY", "old-key-1234")
    model.says(Reply("old-key-1234 has expired", status=401))
    with pytest.raises(BackendError, match="has expired") as raised:
        Agent(backend_url=model.url).run_sync("Hello")
    assert raised.value.status_code == 401 and "old-key" not in str(raised.value)
    assert model.headers[0]["Authorization"] == "Bearer old-key-1234"


def test_a_config_file_applies_under_the_arguments(model):
    Path("forge.toml").write_text(f"\ufeffbackend_url = '{model.url}'\r\nmodel = 'large'\r\n")
    model.says("Hi.")
    Agent(config=Path("forge.toml"), model="small", sampling={"top_p": 0.5}).run_sync("Hello")
    assert (model.requests[0]["model"], model.requests[0]["top_p"]) == ("small", 0.5)
    with pytest.raises(ConfigError, match="`shell` belongs in that file"):
        Agent(config="forge.toml", shell={"network": True})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"backend_url": None}, "`backend_url`"),
        ({"backend_url": "localhost:8080"}, "`backend_url`"),
        ({"worksapce": "."}, "did you mean `workspace`"),
        ({"allow_write": "work"}, "`allow_write`"),
        ({"allow_run": object()}, "`allow_run`"),
        ({"port": 8081}, "`port` does not apply"),
        ({"tools": "Read"}, "`tools` must be a list"),
        ({"tools": [3]}, r"`tools\[0\]`"),
        ({"tools": [tide, tide]}, "'tide' twice"),
        ({"tools": [tide], "required_steps": ["tyde"], "terminal_tool": "tide"}, "tyde"),
        ({"max_iterations": 0}, "`max_iterations`"),
        ({"context": {"keep_recent": "all"}}, "keep_recent"),
        ({"context": {"threshold": 2}}, "`threshold`"),
        ({"tools": [tide], "tool_rules": {"tyde": {"approval": "ask"}}}, "`tool_rules` has 'tyde'"),
        ({"tool_session": ToolSession}, "`tool_session`"),
        ({"workspace": ""}, "a path is empty"),
        ({"on_event": 1}, "`on_event`"),
    ],
)
def test_a_wrong_argument_raises_at_once_and_names_itself(arguments, cause):
    with pytest.raises((TypeError, ConfigError), match=cause):
        Agent(**{"backend_url": "http://127.0.0.1:8080", **arguments})


def test_an_unknown_tool_raises_before_the_model_is_asked(model):
    with pytest.raises(ConfigError, match="did you mean `Read`"):
        Agent("", ["Raed"], backend_url=model.url).run_sync("Hello")
    assert not model.requests


def test_run_sync_does_not_wait_for_a_function_past_its_timeout(model):
    released = threading.Event()
    stuck = tool(name="stuck", timeout=0.2)(lambda: released.wait())
    model.says(call("stuck"), "It is down.")
    assert Agent("", [stuck], backend_url=model.url).run_sync("Be stuck.").text == "It is down."
    released.set()


def test_a_run_finishes_only_when_its_verify_command_passes(model):
    model.says("Done.", call("Write", file_path="made", content="Done"), "Done now.")
    grants = {"workspace": "work", "allow_write": ["work"], "allow_run": True}
    agent = Agent("", ["Write"], backend_url=model.url, verify="test -e made", **grants)
    assert agent.run_sync("Write Done to the file made.").text == "Done now."
