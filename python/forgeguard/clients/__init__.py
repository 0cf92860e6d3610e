"""Models and their servers, under Forge's names."""

from forgeguard.clients.base import ChunkType, LLMClient, StreamChunk
from forgeguard.clients.llamafile import LlamafileClient
from forgeguard.clients.ollama import OllamaClient
from forgeguard.clients.openai_compat import OpenAICompatClient
from forgeguard.clients.vllm import VLLMClient

__all__ = [
    "ChunkType",
    "LLMClient",
    "LlamafileClient",
    "OllamaClient",
    "OpenAICompatClient",
    "StreamChunk",
    "VLLMClient",
]
