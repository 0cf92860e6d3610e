import asyncio
from pathlib import Path

import pytest
from forgeguard import ConfigError, ForgeEnvironment, ToolSession

WRITE = {"file_path": "new.txt", "content": "x"}


def test_tools_keep_to_their_grants():
    Path("secret.txt").write_text("hidden")
    Path("work/notes.txt").write_text("rye bread")
    tools = ForgeEnvironment.ephemeral("work").runtime()
    assert "Read" in tools.tool_names()
    assert "rye bread" in tools.call_tool("Read", "{'file_path': 'notes.txt',}").content
    refused = [
        ("Read", {"file_path": "../secret.txt"}),
        ("Write", WRITE),
        ("Bash", {"command": "true"}),
        ("Read", {}),
        ("sail", None),
    ]
    assert all(tools.call_tool(*call).is_error for call in refused)
    assert not ForgeEnvironment("work", allow_write=["work"]).call_tool("Write", WRITE).is_error
    assert Path("work/new.txt").read_text() == "x"


def test_pulsings_switch_for_the_sandbox_is_refused():
    with pytest.raises(ConfigError, match="`dangerously_disable_sandbox`"):
        ForgeEnvironment(dangerously_disable_sandbox=True)


async def test_the_session_gets_plans_and_questions():
    class Person(ToolSession):
        async def update_plan(self, args):
            self.plan = args["plan"]

        def request_user_input(self, args):
            [question] = args["questions"]
            return {"answers": {question["id"]: {"answers": [question["question"].upper()]}}}

        def tokens_remaining(self):
            return 1234

    person, plan = Person(), [{"step": "Look", "status": "in_progress"}]
    tools = ForgeEnvironment("work", session=person)
    await tools.acall_tool("update_plan", {"plan": plan})
    assert person.plan == plan
    questions = [{"id": "port", "header": "Port", "question": "Which port?"}]
    assert (
        "WHICH PORT?"
        in (await tools.acall_tool("request_user_input", {"questions": questions})).content
    )
    assert "1234" in (await tools.acall_tool("get_context_remaining")).content


@pytest.mark.parametrize(
    ("answer", "runs"),
    [(True, True), ("approved", True), ("denied", False), (1, False), (None, False)],
)
def test_only_a_clear_yes_runs_a_command(answer, runs):
    class Person(ToolSession):
        def request_exec_approval(self, request):
            assert request["command"] == ["touch", "a b"]
            return answer

    shell = {"rules": [{"pattern": ["touch"], "decision": "prompt"}]}
    tools = ForgeEnvironment(
        "work", session=Person(), allow_write=["work"], allow_run=True, shell=shell
    )
    tools.call_tool("Bash", {"command": "touch 'a b'"})
    assert Path("work/a b").exists() == runs


@pytest.mark.parametrize(
    ("decide", "is_granted"),
    [
        (lambda args: True, True),
        (lambda args: args, True),
        (lambda args: {"permissions": {}}, False),
        (None, False),
    ],
)
def test_only_the_session_widens_a_grant_and_never_by_a_part(decide, is_granted):
    session = ToolSession()
    if decide:
        session.request_permissions = decide
    tools = ForgeEnvironment("work", session=session, auto_approve=True)
    wanted = {"file_system": {"write": [str(Path("work").absolute())]}}
    tools.call_tool("request_permissions", {"permissions": wanted})
    assert tools.call_tool("Write", WRITE).is_error != is_granted


async def test_closing_ends_the_processes_and_the_calls_in_progress(sleeper):
    with ForgeEnvironment.ephemeral("work", allow_run=True) as tools:
        await tools.acall_tool("exec_command", {"cmd": sleeper.command, "yield_time_ms": 250})
        assert sleeper.comes_to(running=True)
        waiting = asyncio.create_task(tools.acall_tool("Bash", {"command": sleeper.command}))
        await asyncio.sleep(0)
    assert "closed" in (await waiting).content
    assert sleeper.comes_to(running=False)


def test_a_grant_stays_where_it_was_given(monkeypatch, tmp_path):
    monkeypatch.chdir("work")
    tools = ForgeEnvironment(allow_write=["."])
    monkeypatch.chdir(tmp_path)
    tools.close()
    tools.call_tool("Write", WRITE)
    assert list(tmp_path.rglob("new.txt")) == [tmp_path / "work/new.txt"]
