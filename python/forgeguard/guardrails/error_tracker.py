"""Counters for a loop that is put together from the parts of `Guardrails`."""

from forgeguard._arguments import check_count


class ErrorTracker:
    """Counts the retries and the failed calls that have come in a row."""

    def __init__(self, max_retries: int = 3, max_tool_errors: int = 2) -> None:
        self.max_retries = check_count("max_retries", max_retries)
        self.max_tool_errors = check_count("max_tool_errors", max_tool_errors)
        self.consecutive_retries = 0
        self.consecutive_tool_errors = 0

    def record_retry(self) -> None:
        """Counts a refused reply."""
        self.consecutive_retries += 1

    def reset_retries(self) -> None:
        """Call this after a valid reply."""
        self.consecutive_retries = 0

    def record_result(self, success: bool, is_soft_error: bool = False) -> None:
        """Counts a failed call, unless it was a valid one that found nothing."""
        self.consecutive_tool_errors += not (success or is_soft_error)

    def reset_errors(self) -> None:
        """Call this after a step in which no call has failed."""
        self.consecutive_tool_errors = 0

    @property
    def retries_exhausted(self) -> bool:
        """Whether there were more than `max_retries`."""
        return self.consecutive_retries > self.max_retries

    @property
    def tool_errors_exhausted(self) -> bool:
        """Whether there were more than `max_tool_errors`."""
        return self.consecutive_tool_errors > self.max_tool_errors
