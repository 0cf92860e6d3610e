import os
import socket

import pytest
from forgeguard import (
    BackendError,
    BudgetMode,
    ConfigError,
    LlamafileClient,
    TextResponse,
    setup_backend,
)


@pytest.mark.real
async def test_a_real_server_is_started_sized_and_stopped():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    gguf = os.environ["TEST_GGUF"]
    server, context = await setup_backend(
        "llamaserver",
        gguf_path=gguf,
        port=port,
        budget_mode=BudgetMode.MANUAL,
        manual_tokens=1024,
        n_slots=1,
    )
    client = LlamafileClient(gguf, server.client_base_url)
    assert context.budget_tokens == await client.get_context_length() == 1024
    await server.restart()
    reply = await client.send([{"role": "user", "content": "Hello"}], sampling={"max_tokens": 4})
    assert isinstance(reply, TextResponse) and reply.content
    await server.stop()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


async def test_a_server_that_cannot_start_says_why(model, tmp_path):
    with pytest.raises(ConfigError, match="no file"):
        await setup_backend("llamaserver", gguf_path="missing.gguf")
    with pytest.raises(ConfigError, match="`manual_tokens`"):
        await setup_backend("ollama", "small", BudgetMode.MANUAL)
    (tmp_path / "small.gguf").touch()
    with pytest.raises(BackendError, match="cannot have port"):
        await setup_backend("llamaserver", gguf_path="small.gguf", port=model.server_port)
