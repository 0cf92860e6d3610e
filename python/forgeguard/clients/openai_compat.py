"""A client for any server with OpenAI's Chat Completions API."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from forgeguard.clients.base import LLMClient


class OpenAICompatClient(LLMClient):
    """A model on an OpenAI-compatible server. Sampling that is `None` is left to the server."""

    def __init__(
        self,
        model: str,
        base_url: str,
        *,
        api_key: str = "",
        extra_headers: dict[str, str] | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        min_p: float | None = None,
        repeat_penalty: float | None = None,
        presence_penalty: float | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        timeout: float = 120.0,
        recommended_sampling: bool = False,
    ) -> None:
        super().__init__(
            "openai",
            model,
            base_url,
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
    def _settings(self) -> dict[str, Any]:
        path = urlsplit(self.base_url).path.rstrip("/")
        return {**super()._settings, "is_api_base": bool(path) and not path.endswith("/v1")}
