"""The checks on a model's replies, for a loop of your own."""

from forgeguard.guardrails.error_tracker import ErrorTracker
from forgeguard.guardrails.guardrails import CheckResult, Guardrails
from forgeguard.guardrails.nudge import Nudge
from forgeguard.guardrails.response_validator import ResponseValidator, ValidationResult
from forgeguard.guardrails.step_enforcer import StepCheck, StepEnforcer

__all__ = [
    "CheckResult",
    "ErrorTracker",
    "Guardrails",
    "Nudge",
    "ResponseValidator",
    "StepCheck",
    "StepEnforcer",
    "ValidationResult",
]
