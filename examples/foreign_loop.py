#!/usr/bin/env python3
"""A loop of your own, with the guardrails over HTTP. It needs only the standard library.

usage: foreign_loop.py MODEL_URL FORGEGUARD_URL TASK
"""

import json
import sys
import urllib.request
from typing import Any

Json = dict[str, Any]

MAX_STEPS = 10
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": PARAMETERS}}]


def post(url: str, body: Json) -> Json:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=300) as response:
        answer: Json = json.load(response)
    return answer


def next_message(model: str, guard: str, messages: list[Json]) -> Json:
    """Asks the model until a reply passes. The guard ends the retries."""
    replies: list[Json] = []
    retry: list[Json] = []
    while True:
        request = {"messages": messages + retry, "tools": TOOLS}
        replies.append(post(f"{model}/v1/chat/completions", request))
        turn = {"messages": messages, "tools": TOOLS, "replies": replies}
        verdict = post(f"{guard}/forge/check", turn)
        if verdict["action"] == "fatal":
            sys.exit(f"the model gave no valid reply: {verdict['problems']}")
        if verdict["action"] != "retry":
            message: Json = verdict["message"]
            return message
        retry = verdict["append"]


def main(model: str, guard: str, task: str) -> None:
    messages: list[Json] = [{"role": "user", "content": task}]
    for _ in range(MAX_STEPS):
        message = next_message(model, guard, messages)
        messages.append(message)
        if "tool_calls" not in message:
            print(message["content"])
            return
        for call in message["tool_calls"]:
            city = json.loads(call["function"]["arguments"])["city"]
            result = f"Light rain in {json.dumps(city)}."
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    sys.exit(f"no answer after {MAX_STEPS} steps")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
