"""Toxicity scores from a pretrained classifier, behind an LRU cache."""

from collections.abc import Sequence
from functools import cache, partial
from hashlib import blake2b
from itertools import batched
from threading import Lock

from cachetools import LRUCache

from model.retry import RetryingLoader
from model.text.encoder_network import TokenBatch, load_encoder_network

DEFAULT_TOXICITY_MODEL = "unitary/toxic-bert"
TOXICITY_THRESHOLD = 0.4  # chosen with benchmarks/abuse_detection.py
_ATTACK_LABELS = ("insult", "threat", "identity_hate", "identity_attack")
# Only for a model without attack labels, since these also flag "that film was damn good".
_GENERIC_LABELS = ("toxic", "toxicity")

# A long text dilutes an insult, so each text is scored in overlapping windows.
_WINDOW_TOKENS = 62
_OVERLAP_TOKENS = 8
_MAX_FAST_WINDOWS = 3
_MAX_WINDOWS = 96  # more than the default context holds
_CHARACTERS_PER_WINDOW = 8 * _WINDOW_TOKENS
_BATCH_WINDOWS = 4
_CACHE_SIZE = 16_384
# After 6 layers, the default model's `toxic` score is below this threshold for 90% of ordinary
# messages. The threshold holds for no other model.
_EARLY_EXIT_LAYERS = 6
_EARLY_EXIT_THRESHOLD = 0.125

Window = tuple[int, ...]


class ToxicityClassifier:
    """Runs on the CPU, and is thread-safe."""

    def __init__(self, model_name: str, *, exact: bool = False) -> None:
        self._network = load_encoder_network(model_name, "classifier", exact=exact)
        self._label_indices = _find_label_indices(self._network.labels)
        self._is_binary_softmax = (
            len(self._network.labels) == 2
            and len(self._label_indices) == 1
            and self._network.problem_type != "multi_label_classification"
        )
        self._has_early_exit = model_name == DEFAULT_TOXICITY_MODEL
        self._lock = Lock()
        self._cache: LRUCache[tuple[bytes, bool], float] = LRUCache(_CACHE_SIZE)
        self.score_texts(["Hello."])  # a model that can't run must fail here, and not in a request

    def classify_texts(self, texts: Sequence[str], *, fast: bool = False) -> list[bool]:
        """Return whether each of `texts` is toxic."""
        return [score >= TOXICITY_THRESHOLD for score in self.score_texts(texts, fast=fast)]

    def score_texts(self, texts: Sequence[str], *, fast: bool = False) -> list[float]:
        """Return the highest window score of each of `texts`, from 0 to 1.

        With `fast`, score at most three windows and allow an early exit, which scores 0.
        """
        max_windows = _MAX_FAST_WINDOWS if fast else _MAX_WINDOWS
        # JSON can carry a lone surrogate, which the tokenizer refuses.
        encoded_texts = [text.encode(errors="replace") for text in texts]
        keys = [(blake2b(text, digest_size=16).digest(), fast) for text in encoded_texts]
        with self._lock:
            # Copied first, since the insertions below can evict these entries.
            scores_by_key = {key: self._cache[key] for key in keys if key in self._cache}
            windows_by_key = {
                key: self._split_windows(text.decode(), max_windows)
                for key, text in zip(keys, encoded_texts, strict=True)
                if key not in scores_by_key
            }
            pending = {window for windows in windows_by_key.values() for window in windows}
            if fast and self._has_early_exit:
                early_scores = self._score_windows(pending, [0], _EARLY_EXIT_LAYERS)
                pending = {
                    window for window in pending if early_scores[window] >= _EARLY_EXIT_THRESHOLD
                }
            window_scores = self._score_windows(pending, self._label_indices)
            for key, windows in windows_by_key.items():
                score = max((window_scores.get(window, 0.0) for window in windows), default=0.0)
                scores_by_key[key] = self._cache[key] = score
        return [scores_by_key[key] for key in keys]

    def _split_windows(self, text: str, max_windows: int) -> list[Window]:
        """Return the token windows of `text`. Beyond `max_windows`, its middle is dropped."""
        text = " ".join(text.split())
        max_characters = max_windows * _CHARACTERS_PER_WINDOW
        if len(text) > max_characters + _CHARACTERS_PER_WINDOW:
            text = f"{text[:max_characters]} {text[-_CHARACTERS_PER_WINDOW:]}"
        [encoding] = self._network.tokenize([text], None)
        cls_id, *token_ids, sep_id = encoding.ids
        if not token_ids:
            return []
        last_start = max(len(token_ids) - _WINDOW_TOKENS, 0)
        stride = _WINDOW_TOKENS - _OVERLAP_TOKENS
        starts = [*range(0, last_start, stride)[: max_windows - 1], last_start]
        return [(cls_id, *token_ids[start : start + _WINDOW_TOKENS], sep_id) for start in starts]

    def _score_windows(
        self, windows: set[Window], label_indices: list[int], depth: int | None = None
    ) -> dict[Window, float]:
        """Return each window's highest probability among `label_indices`."""
        window_scores: dict[Window, float] = {}
        # Sorted, because another architecture than BERT pads a batch to its longest window.
        for batch in batched(sorted(windows, key=len), _BATCH_WINDOWS, strict=False):
            logits = self._network.compute_logits(TokenBatch(batch), depth)
            probs = logits.softmax(1) if self._is_binary_softmax else logits.sigmoid()
            window_scores.update(zip(batch, probs[:, label_indices].amax(1).tolist(), strict=True))
        return window_scores


def _find_label_indices(labels: Sequence[str]) -> list[int]:
    """Return the indices of the attack labels, or else of the generic ones."""
    for names in (_ATTACK_LABELS, _GENERIC_LABELS):
        if indices := [index for index, label in enumerate(labels) if label.lower() in names]:
            return indices
    raise ValueError(f"it has none of the labels {', '.join(_ATTACK_LABELS + _GENERIC_LABELS)}")


@cache
def get_toxicity_loader(model_name: str) -> RetryingLoader[ToxicityClassifier] | None:
    """Return this process's loader of `model_name`, or None if that is "none"."""
    if model_name == "none":
        return None
    load = partial(ToxicityClassifier, model_name)
    return RetryingLoader(model_name, load, "nothing is checked for abuse")


def load_toxicity_classifier(model_name: str) -> ToxicityClassifier | None:
    """Load the classifier `model_name`. Return None if it is "none" or loading fails."""
    loader = get_toxicity_loader(model_name)
    return loader.get_model() if loader else None
