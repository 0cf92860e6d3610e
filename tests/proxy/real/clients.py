"""Runs one tool loop through the proxy at argv[1] with each official client, whole and streamed."""

import json
import sys

import anthropic
import openai

ASK = [{"role": "user", "content": "Weather in Oslo?"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "get_weather", "parameters": SCHEMA}
# With this the clients check every answer against their own types.
STRICT = {"api_key": "placeholder", "max_retries": 0, "_strict_response_validation": True}
gpt = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", **STRICT)
claude = anthropic.Anthropic(base_url=sys.argv[1], **STRICT)


def chat(messages, streams):
    request = {
        "model": "m",
        "messages": messages,
        "tools": [{"type": "function", "function": FUNCTION}],
    }
    if not streams:
        return gpt.chat.completions.create(**request).choices[0].message
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in gpt.chat.completions.create(stream=True, **request):
        state.handle_chunk(chunk)
    return state.get_final_completion().choices[0].message


def respond(items, streams):
    request = {
        "model": "m",
        "input": items,
        "tools": [{"type": "function", "strict": False, **FUNCTION}],
    }
    if not streams:
        return gpt.responses.create(**request)
    with gpt.responses.stream(**request) as stream:
        return stream.get_final_response()


def message(messages, streams):
    tools = [{"name": "get_weather", "input_schema": SCHEMA}]
    request = {"model": "m", "max_tokens": 99, "messages": messages, "tools": tools}
    if not streams:
        return claude.messages.create(**request)
    with claude.messages.stream(**request) as stream:
        return stream.get_final_message()


for streams in (False, True):
    said = chat(ASK, streams)
    [call] = said.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Oslo"}
    result = {"role": "tool", "tool_call_id": call.id, "content": "rain"}
    assert chat([*ASK, said.to_dict(), result], streams).content == "It rains."

    output = respond(ASK, streams).output
    assert [item.type for item in output] == ["reasoning", "message", "function_call"]
    result = {"type": "function_call_output", "call_id": output[-1].call_id, "output": "rain"}
    assert respond([*ASK, *output, result], streams).output_text == "It rains."

    content = message(ASK, streams).content
    assert [block.type for block in content] == ["thinking", "text", "tool_use"]
    assert content[-1].input == {"city": "Oslo"}
    result = {"type": "tool_result", "tool_use_id": content[-1].id, "content": "rain"}
    turns = [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    assert message([*ASK, *turns], streams).content[0].text == "It rains."

assert claude.messages.count_tokens(model="m", messages=ASK).input_tokens > 0
for ask in (chat, respond, message):
    try:
        ask([{"role": "user", "content": "Busy?"}], streams=True)
    except (openai.RateLimitError, anthropic.RateLimitError):
        continue
    raise AssertionError(f"{ask.__name__} did not see the rate limit")
