"""A client for vLLM."""

from __future__ import annotations

import os
from typing import Any

from forgeguard._arguments import check_type
from forgeguard.clients.base import LLMClient


class VLLMClient(LLMClient):
    """A model on vLLM, under the name that it is served by. `think=False` drops its reasoning."""

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        *,
        base_url: str = "http://localhost:8000/v1",
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        min_p: float | None = None,
        repeat_penalty: float | None = None,
        presence_penalty: float | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        timeout: float = 300.0,
        think: bool = True,
        recommended_sampling: bool = False,
        api_key: str = "",
        extra_headers: dict[str, str] | None = None,
    ) -> None:
        check_type("model_path", model_path, str, os.PathLike)
        super().__init__(
            "vllm",
            os.fspath(model_path),
            base_url,
            keeps_reasoning=think,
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
        )

    @property
    def _sampling(self) -> dict[str, Any]:
        sampling = super()._sampling
        if "repeat_penalty" in sampling:
            sampling["repetition_penalty"] = sampling.pop("repeat_penalty")
        return sampling
