"""Errors that the model package raises for the application to report."""


class UnusableModelError(Exception):
    """The model cannot be loaded, or does not support chat."""


class MissingDeviceError(Exception):
    """The requested device is not available."""


class PromptError(Exception):
    """The messages cannot be rendered as a prompt."""


class PromptTooLongError(PromptError):
    """The shortest possible prompt has `token_count` tokens, which exceeds `limit`."""

    def __init__(self, token_count: int, limit: int) -> None:
        super().__init__(
            f"the last message and the system prompt take {token_count} tokens, "
            f"and the limit is {limit}"
        )
        self.token_count = token_count
        self.limit = limit


class InsufficientMemoryError(Exception):
    """The model does not fit in the device's memory. The message gives both sizes."""
