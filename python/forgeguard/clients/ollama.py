"""A client for Ollama."""

from __future__ import annotations

from forgeguard._arguments import check_count
from forgeguard.clients.base import LLMClient


class OllamaClient(LLMClient):
    """A model on Ollama, through its own API. `think` turns the model's thinking on or off."""

    def __init__(
        self,
        model: str,
        base_url: str = "http://localhost:11434",
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        min_p: float | None = None,
        repeat_penalty: float | None = None,
        presence_penalty: float | None = None,
        timeout: float = 300.0,
        think: bool | None = None,
        recommended_sampling: bool = False,
        api_key: str = "",
        extra_headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(
            "ollama",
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
            think=think,
        )

    def set_num_ctx(self, num_ctx: int | None) -> None:
        """Sets the size of the context that each request asks for."""
        tokens = None if num_ctx is None else check_count("num_ctx", num_ctx, least=1)
        self._fixed_settings["budget_tokens"] = tokens
