"""A client for llama-server and llamafile."""

from __future__ import annotations

import os
from typing import Any

from forgeguard._arguments import check_choice, check_type
from forgeguard.clients.base import LLMClient


class LlamafileClient(LLMClient):
    """A model on llama-server or llamafile, which is named after its file.

    With `mode="prompt"` the tools go in the prompt, and with `think=False` reasoning is dropped.
    """

    def __init__(
        self,
        gguf_path: str | os.PathLike[str],
        base_url: str = "http://localhost:8080/v1",
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        min_p: float | None = None,
        repeat_penalty: float | None = None,
        presence_penalty: float | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        mode: str = "native",
        timeout: float = 300.0,
        think: bool | None = None,
        cache_prompt: bool = True,
        id_slot: int | None = None,
        recommended_sampling: bool = False,
        api_key: str = "",
        extra_headers: dict[str, str] | None = None,
    ) -> None:
        check_type("gguf_path", gguf_path, str, os.PathLike)
        check_choice("mode", mode, ["native", "prompt"])
        model = os.path.basename(gguf_path).removesuffix(".gguf").removesuffix(".llamafile")
        super().__init__(
            "llamaserver",
            model,
            base_url,
            keeps_reasoning=think is not False,
            is_prompted=mode == "prompt",
            api_key=api_key,
            extra_headers=extra_headers,
            timeout=timeout,
            recommended_sampling=recommended_sampling,
            temperature=temperature,
            top_p=top_p,
            top_k=top_k,
            min_p=min_p,
            presence_penalty=presence_penalty,
            repeat_penalty=repeat_penalty,
            chat_template_kwargs=chat_template_kwargs,
            cache_prompt=cache_prompt,
            id_slot=id_slot,
        )
