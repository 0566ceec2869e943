from model.errors import UnusableModelError


class UnsupportedGgufError(UnusableModelError):
    """llama.cpp would compute something else than the model does. The message names the cause."""
