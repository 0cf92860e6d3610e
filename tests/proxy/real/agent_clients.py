"""Runs a tool loop through the proxy at argv[1] with Ollama's client and OpenAI's Agents SDK."""

import asyncio
import sys

import agents
import ollama
import openai

QUESTION = "Weather in Oslo?"
cities = []


def get_weather(city: str) -> str:
    """Gives the weather in a city."""
    cities.append(city)
    return "rain"


def run_ollama(streams):
    client = ollama.Client(host=sys.argv[1])
    [listed] = client.list().models
    assert "tools" in client.show(listed.model).capabilities
    messages = [{"role": "user", "content": QUESTION}]
    for _ in range(2):
        answer = client.chat(listed.model, messages, tools=[get_weather], stream=streams)
        parts = [part.message for part in (answer if streams else [answer])]
        calls = [call for part in parts for call in part.tool_calls or []]
        text = "".join(part.content for part in parts)
        messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        for call in calls:
            result = get_weather(**call.function.arguments)
            messages.append({"role": "tool", "tool_name": call.function.name, "content": result})
    assert text == "It rains."


async def run_agent(streams):
    client = openai.AsyncOpenAI(base_url=f"{sys.argv[1]}/v1", api_key="placeholder", max_retries=0)
    model = agents.OpenAIResponsesModel("m", client)
    agent = agents.Agent("forecaster", model=model, tools=[agents.function_tool(get_weather)])
    for is_chained in (False, True):
        options = {"auto_previous_response_id": is_chained}
        if streams:
            result = agents.Runner.run_streamed(agent, QUESTION, **options)
            assert [event async for event in result.stream_events()]
        else:
            result = await agents.Runner.run(agent, QUESTION, **options)
        assert result.final_output == "It rains."


agents.set_tracing_disabled(True)
for streams in (False, True):
    run_ollama(streams)
    asyncio.run(run_agent(streams))
assert cities == ["Oslo"] * 6
