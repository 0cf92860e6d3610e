"""The two outside suites. Each scores an endpoint with its own checker, from 0 to 1 for each task."""

import importlib
import importlib.resources
import json
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from replies import CHAT, TIMEOUT_SECONDS, Json, send

BFCL_CATEGORIES = [
    "simple_python",
    "multiple",
    "parallel",
    "live_simple",
    "live_multiple",
    "irrelevance",
    "live_irrelevance",
]
# These two limits keep a run on a CPU within hours.
MAX_TASK_BYTES = 4000
SAMPLING = {"temperature": 0, "max_tokens": 256}
SCHEMA_TYPES = {"any": "string", "dict": "object", "float": "number", "tuple": "array"}

# BFCL's checker asks its table of models only whether dots in names were replaced. The real table
# imports the SDK of every provider.
sys.modules["bfcl_eval.constants.model_config"] = MagicMock()
checker = importlib.import_module("bfcl_eval.eval_checker.ast_eval.ast_checker")


@dataclass
class Bfcl:
    tasks_per_category: int
    seed: int
    parallel: int

    def __call__(self, url: str) -> list[float]:
        tasks = [task for category in BFCL_CATEGORIES for task in self.sample(category)]
        with ThreadPoolExecutor(self.parallel) as pool:
            return list(pool.map(lambda task: float(is_solved(task, url)), tasks))

    def sample(self, category: str) -> list[Json]:
        tasks = [
            {**task, "category": category}
            for task in bfcl_rows(f"BFCL_v4_{category}.json")
            if task["function"] and len(json.dumps(prompt(task))) <= MAX_TASK_BYTES
        ]
        random.Random(f"{self.seed} {category}").shuffle(tasks)
        return tasks[: self.tasks_per_category]


def bfcl_rows(name: str) -> list[Json]:
    with (importlib.resources.files("bfcl_eval") / "data" / name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def standard_schema(schema: Json) -> Json:
    """BFCL names types as Python does."""
    result = dict(schema)
    for keyword, value in {**schema, "type": schema.get("type", "any")}.items():
        match keyword, value:
            case "type", _:
                result[keyword] = SCHEMA_TYPES.get(value, value)
            case "items", dict():
                result[keyword] = standard_schema(value)
            case "properties", dict():
                result[keyword] = {name: standard_schema(value[name]) for name in value}
    return result


def prompt(task: Json) -> Json:
    def tool(function: Json) -> Json:
        name, description = function["name"].replace(".", "_"), function["description"]
        parameters = standard_schema(function["parameters"])
        declared = {"name": name, "description": description, "parameters": parameters}
        return {"type": "function", "function": declared}

    return {"messages": task["question"][0], "tools": list(map(tool, task["function"]))}


def is_solved(task: Json, url: str) -> bool:
    status, body = send(url + CHAT, {**prompt(task), **SAMPLING, "model": "any"})
    if status != 200:
        print(f"{task['id']}: status {status}: {body[:200]!r}", file=sys.stderr)
        return False
    calls = json.loads(body)["choices"][0]["message"].get("tool_calls") or []
    if task["category"].endswith("irrelevance"):
        return not calls
    try:
        made: list[Any] = [
            {call["function"]["name"]: dict(json.loads(call["function"]["arguments"]))}
            for call in calls
        ]
    except (TypeError, ValueError):
        return False
    answers = bfcl_rows(f"possible_answer/BFCL_v4_{task['category']}.json")
    [expected] = [row["ground_truth"] for row in answers if row["id"] == task["id"]]
    verdict = checker.ast_checker(
        task["function"], made, expected, checker.Language.PYTHON, task["category"], "any"
    )
    return bool(verdict["valid"])


@dataclass
class ToolEvalBench:
    parallel: int

    def __call__(self, url: str) -> list[float]:
        flags = {
            "base-url": url,
            "model": "any",
            "format": "openai",
            "backend-kwargs": json.dumps(SAMPLING),
            "parallel": self.parallel,
            "timeout": TIMEOUT_SECONDS,
            "json-file": "result.json",
        }
        command = [str(Path(sys.executable).with_name("tool-eval-bench")), "run", "--short"]
        command += ["--no-warmup", "--no-preflight", "--no-probe-engine"]
        command += [f"--{name}={value}" for name, value in flags.items()]
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
            result = json.loads(Path(folder, "result.json").read_bytes())
        scenarios = sorted(result["scores"]["scenario_results"], key=lambda row: row["scenario_id"])
        # A scenario earns 0, 1 or 2 points.
        return [scenario["points"] / 2 for scenario in scenarios]
