import socket
from urllib.parse import urlsplit

import forgeguard
import openai
import pytest

ASK = {
    "model": "small",
    "messages": [{"role": "user", "content": "When is high tide in Brest?"}],
    "tools": [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}],
}


async def test_two_proxies_serve_until_their_blocks_end(model):
    model.says('tide[ARGS]{"port": "Brest"}')
    with forgeguard.proxy(model.url) as first:
        async with forgeguard.proxy(model.url, no_rescue=True) as second:
            for url, is_rescued in [(first, True), (second, False)]:
                with openai.OpenAI(base_url=url, api_key="none") as client:
                    message = client.chat.completions.create(**ASK).choices[0].message
                assert bool(message.tool_calls) == is_rescued
    for url in (first, second):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", urlsplit(url).port))


def test_a_proxy_that_cannot_start_says_why(model):
    with pytest.raises(forgeguard.ConfigError, match="`workspace` does not apply"):
        forgeguard.proxy(model.url, workspace=".")
    taken = forgeguard.proxy(model.url, port=model.server_port)
    with pytest.raises(forgeguard.ConfigError, match="cannot listen"), taken:
        pass
