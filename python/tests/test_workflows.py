import asyncio
import threading

import forgeguard as forge
import pytest
from forgeguard import ChunkType, MessageType
from pydantic import BaseModel, Field
from scripted import Reply, call

TASK = "When is high tide in Brest?"
LOOK, REPORT = call("tide", port="Brest"), call("report", text="At noon")


class Port(BaseModel):
    port: str
    days: int = Field(1, ge=1)


class Text(BaseModel):
    text: str


def workflow(
    tide=lambda port, days=1: "noon", report=lambda text: [text], steps=("tide",), needs=()
):
    tools = [
        forge.ToolDef(forge.ToolSpec(name="tide", description="", parameters=Port), tide),
        forge.ToolDef(forge.ToolSpec("report", "", Text), report, list(needs)),
    ]
    by_name = {tool.name: tool for tool in tools}
    return forge.Workflow("tides", "", by_name, list(steps), "report", 'Write {{"a": 1}}.')


def runner(model, context=None, **options):
    client = forge.OpenAICompatClient("small", f"{model.url}/v1")
    return forge.WorkflowRunner(
        client, context or forge.ContextManager(forge.NoCompact(), None), **options
    )


async def test_each_message_is_reported_and_another_run_can_start_from_them(model):
    seen = []
    model.says("Let me think.", REPORT, LOOK, REPORT)
    assert await runner(model, on_message=seen.append).run(workflow(), TASK) == ["At noon"]
    assert [message.metadata.type.value for message in seen] == [
        *("system_prompt", "user_input", "text_response", "retry_nudge", "tool_call", "step_nudge"),
        *("tool_call", "tool_result") * 2,
    ]
    assert seen[0].content == 'Write {"a": 1}.'

    # The earlier call to `tide` does not count as a step of this run.
    model.says(REPORT, LOOK, REPORT)
    await runner(model).run(workflow(), TASK, initial_messages=seen)
    assert len(model.requests) == 3
    assert [message["content"] or "" for message in model.requests[0]["messages"]] == [
        message.content for message in seen
    ]


async def test_arguments_are_repaired_and_checked_by_the_models_schema(model):
    got = []
    model.says(call("tide", port="Brest", days=0), call("tide", port="Brest", days="2"), REPORT)
    await runner(model).run(workflow(lambda **arguments: got.append(arguments)), TASK)
    assert got == [{"port": "Brest", "days": 2}]


async def test_a_terminal_tool_that_returns_none_ends_the_run(model):
    model.says(LOOK, REPORT)
    assert await runner(model).run(workflow(report=lambda text: None), TASK) is None
    assert len(model.requests) == 2


def not_found(port):
    raise forge.ToolResolutionError("no such port")


@pytest.mark.parametrize(
    ("reply", "flow", "error", "facts"),
    [
        (
            REPORT,
            workflow(),
            forge.StepEnforcementError,
            {"terminal_tool": "report", "attempts": 4, "pending_steps": ["tide"]},
        ),
        (
            REPORT,
            workflow(steps=[], needs=["tide"]),
            forge.PrerequisiteError,
            {"tool_name": "report", "missing_prereqs": ["tide"]},
        ),
        ("No idea.", workflow(), forge.ToolCallError, {"raw_response": "No idea."}),
        (
            LOOK,
            workflow(not_found),
            forge.MaxIterationsError,
            {"iterations": 6, "pending_steps": ["tide"]},
        ),
        (Reply("bad model", status=404), workflow(), forge.BackendError, {"status_code": 404}),
    ],
)
async def test_each_failure_has_its_type_and_its_facts(model, reply, flow, error, facts):
    with pytest.raises(error) as raised:
        await runner(model.says(reply), max_iterations=6).run(flow, TASK)
    assert {name: getattr(raised.value, name) for name in facts} == facts


async def test_the_retry_nudge_and_the_rescue_can_be_changed(model):
    written = 'tide[ARGS]{"port": "Brest"}'
    model.says(written, "Hm.", LOOK, REPORT)
    made = runner(model, rescue_enabled=False, retry_nudge=lambda text: f"Not {text}")
    await made.run(workflow(), TASK)
    added = [
        message["content"] for message in model.requests[2]["messages"] if message["role"] == "user"
    ]
    assert added[1:3] == [f"Not {written}", "Not Hm."]


async def test_chunks_arrive_in_order_and_end_with_the_whole_reply(model):
    chunks = []

    async def on_chunk(chunk):
        chunks.append(chunk)

    model.says(Reply("I am looking it up.", LOOK.calls), REPORT)
    await runner(model, stream=True, on_chunk=on_chunk).run(workflow(), TASK)
    end = [chunk.type for chunk in chunks].index(ChunkType.FINAL)
    texts = [chunk.content for chunk in chunks[:end] if chunk.type == ChunkType.TEXT_DELTA]
    assert "".join(texts) == "I am looking it up."
    assert chunks[end].response == [forge.ToolCall("tide", {"port": "Brest"})]


@pytest.mark.parametrize(
    ("policy", "kept"), [("none", []), ("keep-last", ["b"]), ("full", ["a", "b"])]
)
async def test_reasoning_is_replayed_as_asked(model, policy, kept):
    again = call("tide", port="Brest", days=2)
    model.says(
        Reply(calls=LOOK.calls, reasoning="a"), Reply(calls=again.calls, reasoning="b"), REPORT
    )
    await runner(model, reasoning_replay=policy).run(workflow(), TASK)
    sent = [message.get("reasoning_content") for message in model.requests[-1]["messages"]]
    assert list(filter(None, sent)) == kept


@pytest.mark.parametrize("strategy", [forge.TieredCompact(1), forge.SlidingWindowCompact(1)])
async def test_a_long_run_is_warned_and_compacted(model, strategy):
    events, seen = [], []
    context = forge.ContextManager(strategy, 1500, events.append, [0.4], lambda *_: "Hurry.")
    model.says(*(call("tide", port="Brest", days=days) for days in range(1, 8)), REPORT)
    flow = workflow(lambda port, days: f"{days} " * 400)
    await runner(model, context, on_message=seen.append).run(flow, TASK)
    assert events and all(event.tokens_after < event.tokens_before for event in events)
    assert "Hurry." in str(model.requests) and "1 " * 400 not in str(model.requests[-1])
    assert MessageType.CONTEXT_WARNING in [message.metadata.type for message in seen]


async def test_a_conversation_that_cannot_fit_raises(model):
    context = forge.ContextManager(forge.NoCompact(), 50)
    with pytest.raises(forge.ContextBudgetExceeded) as raised:
        await runner(model, context).run(workflow(), TASK * 50)
    assert raised.value.estimated_tokens > raised.value.budget_tokens == 50


async def test_a_cancel_event_interrupts_the_model(model):
    cancel, never = asyncio.Event(), threading.Event()
    model.says(Reply(gate=never))
    running = asyncio.create_task(runner(model).run(workflow(), TASK, cancel_event=cancel))
    await asyncio.to_thread(model.asked.wait)
    cancel.set()
    with pytest.raises(forge.WorkflowCancelledError):
        await running
    never.set()


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_cancelled_run_keeps_its_finished_step_and_can_go_on(model, is_async):
    cancel, loop = asyncio.Event(), asyncio.get_running_loop()

    async def tide(port):
        cancel.set()
        return "noon"

    def blocking_tide(port):
        return asyncio.run_coroutine_threadsafe(tide(port), loop).result()

    model.says(LOOK, REPORT)
    with pytest.raises(forge.WorkflowCancelledError) as raised:
        await runner(model).run(
            workflow(tide if is_async else blocking_tide), TASK, cancel_event=cancel
        )
    assert (raised.value.messages[-1].content, raised.value.completed_steps) == (
        "noon",
        {"tide": None},
    )


async def test_a_call_that_was_interrupted_is_answered_in_the_next_run(model):
    cancel = asyncio.Event()

    async def tide(port):
        cancel.set()
        await asyncio.Event().wait()

    model.says(LOOK, REPORT)
    with pytest.raises(forge.WorkflowCancelledError) as raised:
        await runner(model).run(workflow(tide), TASK, cancel_event=cancel)
    await runner(model).run(workflow(steps=[]), TASK, initial_messages=raised.value.messages)
    assert "interrupted" in model.requests[1]["messages"][-1]["content"]


async def test_an_urgent_workflow_goes_first_and_the_interrupted_one_goes_on(model):
    gate, finished = threading.Event(), []

    def script(request):
        task = request["messages"][1]["content"]
        return Reply(
            calls=[("report", {"text": task})], gate=gate if len(model.requests) == 1 else None
        )

    model.script = script
    worker, flow = (
        forge.SlotWorker(runner(model)),
        workflow(report=lambda text: finished.append(text), steps=[]),
    )
    await worker.start()
    slow = asyncio.create_task(worker.submit(flow, "slow", priority=5))
    await asyncio.to_thread(model.asked.wait)
    later = asyncio.create_task(worker.submit(flow, "later", priority=5))
    await asyncio.sleep(0)
    assert (worker.running_priority, worker.pending) == (5, 1)
    await asyncio.gather(worker.submit(flow, "urgent", priority=1), slow, later)
    assert finished == ["urgent", "slow", "later"]
    gate.set()


async def test_a_stopped_worker_leaves_nobody_waiting(model):
    never = threading.Event()
    worker = forge.SlotWorker(runner(model.says(Reply(gate=never))))
    await worker.start()
    waiting = asyncio.gather(
        *(worker.submit(workflow(), TASK) for _ in range(2)), return_exceptions=True
    )
    await asyncio.to_thread(model.asked.wait)
    await worker.stop()
    assert [type(ended) for ended in await waiting] == [forge.WorkflowCancelledError] * 2
    never.set()


@pytest.mark.parametrize(
    ("make", "sent"),
    [
        (
            lambda url: forge.OpenAICompatClient("small", url, top_k=4),
            {"model": "small", "top_k": 4},
        ),
        (
            lambda url: forge.LlamafileClient("/m/small.gguf", url, id_slot=1),
            {"model": "small", "id_slot": 1},
        ),
        (
            lambda url: forge.VLLMClient("small", base_url=url, repeat_penalty=1.1),
            {"repetition_penalty": 1.1},
        ),
        (
            lambda url: forge.OllamaClient("small", url, top_k=4, think=False),
            {"options": {"top_k": 4}, "think": False},
        ),
    ],
)
async def test_each_client_speaks_to_its_server(model, make, sent):
    client, context = make(model.url), forge.ContextManager(forge.NoCompact(), None)
    model.says(LOOK, REPORT)
    assert await forge.WorkflowRunner(client, context).run(workflow(), TASK) == ["At noon"]
    assert {name: model.requests[0].get(name) for name in sent} == sent


async def test_a_client_can_be_asked_directly(model):
    client = forge.VLLMClient(
        "small", base_url=model.url, api_key="k-123", extra_headers={"X-Team": "a"}
    )
    messages, tools = [{"role": "user", "content": TASK}], workflow().get_tool_specs()
    model.says(LOOK, "It is at noon today.")
    assert await client.send(messages, tools, {"seed": 7}) == [
        forge.ToolCall("tide", {"port": "Brest"})
    ]
    request, headers = model.requests[0], model.headers[0]
    assert (request["seed"], request["messages"], len(request["tools"])) == (7, messages, 2)
    assert (headers["Authorization"], headers["X-Team"]) == ("Bearer k-123", "a")
    *pieces, last = [chunk async for chunk in client.send_stream(messages)]
    assert (
        "".join(piece.content for piece in pieces)
        == last.response.content
        == "It is at noon today."
    )
    assert await client.get_context_length() == 32768


async def test_prompt_mode_puts_the_tools_in_the_prompt(model):
    client = forge.LlamafileClient("small.gguf", model.url, mode="prompt")
    model.says('{"name": "report", "arguments": {"text": "Noon"}}')
    made = forge.WorkflowRunner(client, forge.ContextManager(forge.NoCompact(), None))
    assert await made.run(workflow(steps=[]), TASK) == ["Noon"]
    sent = await client.send([{"role": "user", "content": TASK}], workflow().get_tool_specs())
    assert sent == [forge.ToolCall("report", {"text": "Noon"})]
    assert (
        "tools" not in model.requests[0] and "tide" in model.requests[0]["messages"][0]["content"]
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: forge.ToolSpec("a", "", {"type": "object"}), "`parameters`"),
        (lambda: workflow(steps=["tyde"]), "`required_steps`"),
        (lambda: workflow(steps=["report"]), "ends the run"),
        (lambda: workflow(needs=[{"name": "tide"}]), "`prerequisites`"),
        (lambda: workflow(tide="noon"), "`callable`"),
        (lambda: forge.OpenAICompatClient("small", "localhost"), "`base_url`"),
        (lambda: forge.OllamaClient("small", temperature="hot"), "`temperature`"),
        (lambda: forge.TieredCompact(compact_threshold=75), "`compact_threshold`"),
        (lambda: forge.ContextManager("tiered", 100), "`strategy`"),
        (lambda: forge.WorkflowRunner(object(), None), "`client`"),
    ],
)
def test_a_wrong_argument_raises_at_once_and_names_itself(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


async def test_a_base_url_may_have_any_path_and_a_clients_attributes_count(model):
    client = forge.OpenAICompatClient("small", f"{model.url}/v4")
    client.model, client.temperature = "large", 0.1
    model.says("Hi.")
    await client.send([{"role": "user", "content": "Hello"}])
    assert (model.requests[0]["model"], model.requests[0]["temperature"]) == ("large", 0.1)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply('"small" does not support thinking', status=400), forge.ThinkingNotSupportedError),
        (Reply(is_cut=True), forge.StreamError),
    ],
)
async def test_a_backends_failures_have_forges_types(model, reply, error):
    with pytest.raises(error):
        await forge.OllamaClient("small", model.says(reply).url).send(
            [{"role": "user", "content": "Hi"}]
        )
