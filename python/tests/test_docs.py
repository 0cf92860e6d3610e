"""Runs each Python example of the manual, as a program of its own."""

import re
from pathlib import Path

import pytest
from conftest import ROOT
from scripted import Reply

EXAMPLES = [
    pytest.param(source, id=f"{page}-{number}")
    for page in ["README.md", "docs/python.md", "docs/forge.md"]
    for number, source in enumerate(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    )
]
ARGUMENTS = {
    "Read": {"file_path": "trip.txt"},
    "high_tide": {"port": "Brest"},
    "respond": {"message": "At 14:05."},
}


def obedient(request):
    """Calls each tool that it knows once, in a form that has to be rescued, and then answers."""
    offered = [tool["function"]["name"] for tool in request.get("tools", [])]
    made = [
        call["function"]["name"]
        for message in request["messages"]
        for call in message.get("tool_calls") or []
    ]
    for name, arguments in ARGUMENTS.items():
        if name in offered and name not in made:
            return Reply(f"<tool_call>{ {'name': name, 'arguments': arguments} }</tool_call>")
    return Reply("At 14:05.")


@pytest.mark.parametrize("source", EXAMPLES)
def test_the_example_runs(model, python, source):
    Path("notes").mkdir()
    Path("notes/trip.txt").write_text("We leave Brest at 14:05.")
    model.script = obedient
    program = python(source.replace("http://127.0.0.1:8080", model.url))
    printed, errors = program.communicate()
    assert program.returncode == 0, errors
    assert "14:05" in printed
