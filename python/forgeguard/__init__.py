"""Reliable tool calls from small self-hosted models, with guardrails in WebAssembly sandboxes.

Start with `tool` and `Agent`, or put `proxy` in front of the framework that you have. The other
names are those of Forge and Pulsing Forge, whose programs run on this package.
"""

from forgeguard import _native
from forgeguard._proxy import Proxy, proxy
from forgeguard.agent import Agent, RunResult
from forgeguard.clients import (
    ChunkType,
    LlamafileClient,
    LLMClient,
    OllamaClient,
    OpenAICompatClient,
    StreamChunk,
    VLLMClient,
)
from forgeguard.context import (
    CompactEvent,
    CompactStrategy,
    ContextManager,
    NoCompact,
    SlidingWindowCompact,
    TieredCompact,
    default_context_warning,
)
from forgeguard.core.messages import Message, MessageMeta, MessageRole, MessageType, ToolCallInfo
from forgeguard.core.runner import ReasoningReplay, WorkflowRunner
from forgeguard.core.slot_worker import SlotWorker
from forgeguard.core.workflow import (
    LLMResponse,
    TextResponse,
    ToolCall,
    ToolDef,
    ToolSpec,
    Workflow,
)
from forgeguard.environment import ForgeEnvironment, ToolResult
from forgeguard.errors import (
    BackendError,
    BudgetResolutionError,
    ConfigError,
    ContextBudgetExceeded,
    ContextDiscoveryError,
    ForgeError,
    MaxIterationsError,
    PrerequisiteError,
    StepEnforcementError,
    StreamError,
    ThinkingNotSupportedError,
    ToolCallError,
    ToolExecutionError,
    ToolResolutionError,
    WorkflowCancelledError,
)
from forgeguard.guardrails import (
    CheckResult,
    ErrorTracker,
    Guardrails,
    Nudge,
    ResponseValidator,
    StepCheck,
    StepEnforcer,
    ValidationResult,
)
from forgeguard.server import BudgetMode, ServerManager, setup_backend
from forgeguard.session import ToolSession
from forgeguard.tools import RESPOND_TOOL_NAME, Tool, respond_spec, respond_tool, tool

__version__ = _native.VERSION

__all__ = [
    "RESPOND_TOOL_NAME",
    "Agent",
    "BackendError",
    "BudgetMode",
    "BudgetResolutionError",
    "CheckResult",
    "ChunkType",
    "CompactEvent",
    "CompactStrategy",
    "ConfigError",
    "ContextBudgetExceeded",
    "ContextDiscoveryError",
    "ContextManager",
    "ErrorTracker",
    "ForgeEnvironment",
    "ForgeError",
    "Guardrails",
    "LLMClient",
    "LLMResponse",
    "LlamafileClient",
    "MaxIterationsError",
    "Message",
    "MessageMeta",
    "MessageRole",
    "MessageType",
    "NoCompact",
    "Nudge",
    "OllamaClient",
    "OpenAICompatClient",
    "PrerequisiteError",
    "Proxy",
    "ReasoningReplay",
    "ResponseValidator",
    "RunResult",
    "ServerManager",
    "SlidingWindowCompact",
    "SlotWorker",
    "StepCheck",
    "StepEnforcementError",
    "StepEnforcer",
    "StreamChunk",
    "StreamError",
    "TextResponse",
    "ThinkingNotSupportedError",
    "TieredCompact",
    "Tool",
    "ToolCall",
    "ToolCallError",
    "ToolCallInfo",
    "ToolDef",
    "ToolExecutionError",
    "ToolResolutionError",
    "ToolResult",
    "ToolSession",
    "ToolSpec",
    "VLLMClient",
    "ValidationResult",
    "Workflow",
    "WorkflowCancelledError",
    "WorkflowRunner",
    "default_context_warning",
    "proxy",
    "respond_spec",
    "respond_tool",
    "setup_backend",
    "tool",
]
