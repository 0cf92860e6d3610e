"""Signals, cancellation, fork and exit."""

import asyncio
import signal
import subprocess
import sys
import threading

import forgeguard
import pytest
from conftest import ROOT
from scripted import Reply, call

GRANTS = {
    "workspace": "work",
    "allow_run": True,
    "shell": {"rules": [{"pattern": ["sleep"], "decision": "allow"}]},
}
SHELL_AGENT = """
    import asyncio, sys, time, forgeguard
    agent = forgeguard.Agent("", ["Bash"], backend_url=sys.argv[1], **{grants})
    try:
        {run}
    except KeyboardInterrupt:
        print("stopped", flush=True)
        time.sleep(200)
"""


@pytest.mark.parametrize("run", ["agent.run_sync('Sleep.')", "asyncio.run(agent.run('Sleep.'))"])
def test_ctrl_c_stops_a_run_and_its_processes(model, python, sleeper, run):
    program = python(
        SHELL_AGENT.format(run=run, grants=GRANTS),
        model.says(call("Bash", command=sleeper.command)).url,
    )
    assert sleeper.comes_to(running=True)
    program.send_signal(signal.SIGINT)
    assert program.stdout.readline() == "stopped\n"
    assert sleeper.comes_to(running=False)


async def test_cancelling_the_task_stops_a_run_and_its_processes(model, sleeper):
    model.says(call("Bash", command=sleeper.command))
    agent = forgeguard.Agent("", ["Bash"], backend_url=model.url, **GRANTS)
    running = asyncio.create_task(agent.run("Sleep."))
    assert await asyncio.to_thread(sleeper.comes_to, running=True)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert sleeper.comes_to(running=False)


def test_the_interpreter_exits_quietly_with_work_in_progress(model, python, sleeper):
    never = threading.Event()
    model.says(call("stuck"), Reply(gate=never))
    source = """
        import atexit, time
        # It runs last, and lets the daemon threads go on after all is closed.
        atexit.register(time.sleep, 0.3)
        import asyncio, sys, threading, forgeguard
        began = threading.Event()

        def stuck() -> None:
            began.set()
            threading.Event().wait()

        def check():
            while True:
                forgeguard.Guardrails(["a"], "a").check(forgeguard.TextResponse("a()"))

        agent = forgeguard.Agent("", [stuck], backend_url=sys.argv[1])
        threading.Thread(target=asyncio.run, args=[agent.run("Be stuck.")], daemon=True).start()
        began.wait()
        threading.Thread(target=agent.run_sync, args=["Wait."], daemon=True).start()
        threading.Thread(target=check, daemon=True).start()
        serving = forgeguard.proxy(sys.argv[1])
        serving.__enter__()
        tools = forgeguard.ForgeEnvironment.ephemeral("work", allow_run=True)
        print(tools.call_tool("exec_command", {"cmd": sys.argv[2], "yield_time_ms": 250}).is_error)
    """
    program = python(source, model.url, sleeper.command)
    assert (*program.communicate(), program.returncode) == ("False\n", "", 0)
    assert sleeper.comes_to(running=False)
    never.set()


def test_a_forked_child_works_and_leaves_its_parents_work_alone(model, python, sleeper):
    source = """
        import os, sys, time, urllib.request, warnings, forgeguard
        warnings.simplefilter("ignore", DeprecationWarning)
        agent = forgeguard.Agent(backend_url=sys.argv[1])
        guard = forgeguard.Guardrails(["a"], "a")
        tools = forgeguard.ForgeEnvironment.ephemeral("work", allow_run=True)

        def use():
            action = guard.check([forgeguard.ToolCall("a", {})]).action
            echo = tools.call_tool("Bash", {"command": "echo ran"}).content
            print(agent.run_sync("Hello").text, action, "ran" in echo, flush=True)

        def compile_new_plugin():
            os.makedirs("mine", exist_ok=True)
            with open(sys.argv[3], "rb") as known, open("mine/new.wasm", "wb") as new:
                # A custom section, so that the cache does not have it.
                new.write(known.read() + bytes([0, 9, 0]) + os.urandom(8))
            forgeguard.ForgeEnvironment(plugins_dir="mine").tool_names()

        use()
        compile_new_plugin()
        tools.call_tool("exec_command", {"cmd": sys.argv[2], "yield_time_ms": 250})
        with forgeguard.proxy(sys.argv[1]) as url:
            if os.fork() == 0:
                use()
                compile_new_plugin()
                sys.exit()
            print(os.wait()[1], urllib.request.urlopen(url + "/models").status)
        use()
        time.sleep(200)
    """
    [plugin] = ROOT.glob("tests/fixtures/frozen/*nudge*/*.wasm")
    program = python(source, model.says("Hi.").url, sleeper.command, plugin)
    lines = [program.stdout.readline() for _ in range(4)]
    assert lines == ["Hi. execute True\n"] * 2 + ["0 200\n", "Hi. execute True\n"]
    assert sleeper.runs()


def test_a_closed_proxy_refuses_clients_while_a_forked_child_lives(model, python):
    source = """
        import os, socket, sys, urllib.parse, warnings, forgeguard
        warnings.simplefilter("ignore", DeprecationWarning)
        parent_ended, parent_lives = os.pipe()
        with forgeguard.proxy(sys.argv[1]) as url:
            if os.fork() == 0:
                os.close(parent_lives)
                os.read(parent_ended, 1)
                os._exit(0)
        try:
            socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(url).port))
        except ConnectionRefusedError:
            print("refused")
    """
    assert python(source, model.url).communicate() == ("refused\n", "")


def test_a_proxy_leaves_the_signals_alone(model, python):
    source = """
        import os, signal, sys, time, forgeguard
        with forgeguard.proxy(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
    """
    assert python(source, model.url).wait() == -signal.SIGTERM


def test_importing_loads_no_large_library(python):
    program = python(
        "import sys, forgeguard; print({'pydantic', 'docstring_parser'} & set(sys.modules))"
    )
    assert program.communicate() == ("set()\n", "")


def test_the_package_holds_the_command(model):
    command = [sys.executable, "-m", "forgeguard"]

    def run(*arguments):
        ended = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
        return ended.returncode, ended.stdout

    assert run("--version") == (0, f"{forgeguard.__version__}\n")
    assert (run("demo")[0], run("proxy")[0]) == (0, 2)
    proxy = [*command, "proxy", "--backend-url", model.url, "--port", "0"]
    with subprocess.Popen(proxy, stdout=subprocess.PIPE) as serving:
        assert serving.stdout.readline().startswith(b"http://127.0.0.1:")
        serving.send_signal(signal.SIGINT)
    assert serving.returncode == 0
