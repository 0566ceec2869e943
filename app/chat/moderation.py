"""Checks each message for a crisis and for abuse before it is answered."""

from collections.abc import Sequence
from concurrent.futures import Future
from threading import Lock

from app.heap import trim_heap
from app.settings import Settings
from app.store import screenings
from app.store.database import Database
from model.engine.engine import Engine
from model.moderation.classifier import MessageLabel, classify_messages
from model.moderation.intent import IntentModel
from model.moderation.loading import embedding_model_loader, get_intent_model
from model.rewards.toxicity import ToxicityClassifier, get_toxicity_loader
from model.types import Message


def uses_moderation_encoder(settings: Settings) -> bool:
    """Return False also if both other auxiliary models are "none": no download is expected."""
    auxiliary_models = {settings.reward_encoder, settings.abuse_model}
    return settings.moderation_encoder == "auto" and auxiliary_models != {"none"}


class Moderator:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        checks_abuse = settings.calm_reply != "none"
        self._toxicity_loader = get_toxicity_loader(settings.abuse_model) if checks_abuse else None
        self._is_enabled = settings.crisis_reply != "none" or self._toxicity_loader is not None
        self._uses_encoder = self._is_enabled and uses_moderation_encoder(settings)
        self._pending_messages: list[tuple[str, Future[MessageLabel]]] = []
        self._pending_lock = Lock()
        self._get_models(blocking=True)
        trim_heap()

    def classify_message(self, message: str, engine: Engine | None) -> MessageLabel:
        """Return the label of `message`, which is "normal" if its check is turned off.

        If `engine` is given, run on its thread: a second intra-op pool would oversubscribe the CPU.
        """
        if not self._is_enabled:
            return "normal"
        future: Future[MessageLabel] = Future()
        with self._pending_lock:
            self._pending_messages.append((message, future))
        if engine and (self._uses_encoder or self._toxicity_loader):
            engine.run_on_engine_thread(self._classify_pending)
        else:
            self._classify_pending()
        label = future.result()
        return "normal" if label == "crisis" and self._settings.crisis_reply == "none" else label

    def contains_crisis_reply(self, messages: Sequence[Message]) -> bool:
        """Return whether `messages` has the crisis reply, which a client may have rewrapped."""
        if self._settings.crisis_reply == "none":
            return False
        crisis_words = self._settings.crisis_reply.split()
        return any(
            message.role == "assistant" and message.content.split() == crisis_words
            for message in messages
        )

    def list_errors(self) -> list[str]:
        """Return an error message for each model that failed to load, here or in the worker."""
        self._get_models(blocking=False)  # starts any retry that is due
        toxicity_error = self._toxicity_loader.error_message if self._toxicity_loader else None
        encoder_error = embedding_model_loader.error_message if self._uses_encoder else None
        return list(filter(None, [toxicity_error or self._find_worker_error(), encoder_error]))

    def _find_worker_error(self) -> str | None:
        model_name = self._settings.abuse_model
        if model_name == "none":
            return None
        with self._database.read() as session:
            if not screenings.is_latest_unclassified(session):
                return None
        return (
            f"The worker had not loaded RAPPORT_ABUSE_MODEL={model_name} when it screened the "
            "latest exchange. It retries, and its log has the cause."
        )

    def _get_models(self, *, blocking: bool) -> tuple[IntentModel, ToxicityClassifier | None]:
        intent_model = get_intent_model(use_encoder=self._uses_encoder, blocking=blocking)
        loader = self._toxicity_loader
        return intent_model, loader.get_model(blocking=blocking) if loader else None

    def _classify_pending(self) -> None:
        """Classify all pending messages as one batch, and resolve their futures."""
        with self._pending_lock:
            batch = self._pending_messages
            self._pending_messages = []
        if not batch:
            return
        messages, futures = zip(*batch, strict=True)
        try:
            labels = classify_messages(messages, *self._get_models(blocking=False))
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future, label in zip(futures, labels, strict=True):
                future.set_result(label)
