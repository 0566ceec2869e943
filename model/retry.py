"""Loads an auxiliary model whose absence must stop neither chat nor training."""

import logging
import time
from collections.abc import Callable
from threading import Lock, Thread

from model.hub import summarize_error

log = logging.getLogger(__name__)

RETRY_INTERVAL_SECONDS = 60


class RetryingLoader[Model]:
    """Calls `load` on first use, and again every RETRY_INTERVAL_SECONDS until it succeeds.

    After a failure, `error_message` names `model_name`, the `consequence` and the cause.
    """

    def __init__(self, model_name: str, load: Callable[[], Model], consequence: str) -> None:
        self._model_name = model_name
        self._load = load
        self._consequence = consequence
        self._model: Model | None = None
        self._failed_at: float | None = None
        self._lock = Lock()
        self.error_message: str | None = None

    def get_model(self, *, blocking: bool = True) -> Model | None:
        """Return the model, or None while it fails to load.

        Unless `blocking`, an attempt runs in the background: a download can take minutes.
        """
        if self._is_attempt_due():
            if blocking:
                self._attempt_load()
            elif not self._lock.locked():
                Thread(target=self._attempt_load, name="model-loader", daemon=True).start()
        return self._model

    def _is_attempt_due(self) -> bool:
        if self._model is not None:
            return False
        if self._failed_at is None:
            return True
        return time.monotonic() - self._failed_at >= RETRY_INTERVAL_SECONDS

    def _attempt_load(self) -> None:
        with self._lock:
            if not self._is_attempt_due():
                return
            try:
                model = self._load()
            except Exception as error:  # a corrupt file can raise anything
                cause = summarize_error(error) or type(error).__name__
                error_message = (
                    f"Can't load {self._model_name}, so {self._consequence}. "
                    f"It is retried every {RETRY_INTERVAL_SECONDS} seconds. Cause: {cause}"
                )
                if error_message != self.error_message:
                    log.warning(error_message)
                self._failed_at = time.monotonic()
                self.error_message = error_message
            else:
                if self.error_message:
                    log.info("Loaded %s", self._model_name)
                self.error_message = None
                self._model = model
