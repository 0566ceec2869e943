"""N-gram metrics: repetition, overlap, distinct-n and BLEU. Tokens may be words or ids."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from math import exp, log
from statistics import fmean

Tokens = Sequence[Hashable]
Ngram = tuple[Hashable, ...]

# Replaces a match count of 0, which would zero the score (Chen and Cherry's smoothing method 1).
_SMOOTHING_EPSILON = 0.1


def get_ngrams[Item](tokens: Sequence[Item], order: int) -> list[tuple[Item, ...]]:
    """Return every window of `order` consecutive tokens."""
    return list(zip(*(tokens[offset:] for offset in range(order)), strict=False))


def get_ngram_strings(words: Sequence[str], order: int) -> list[str]:
    """Return the n-grams of `words`, each joined with spaces."""
    return [" ".join(ngram) for ngram in get_ngrams(words, order)]


def compute_distinct_n(samples: Iterable[Tokens], order: int) -> float:
    """Return the fraction of distinct n-grams in all `samples`, or 0 if there is no n-gram."""
    ngrams = [ngram for tokens in samples for ngram in get_ngrams(tokens, order)]
    return len(set(ngrams)) / max(len(ngrams), 1)


def compute_repetition_rate(tokens: Tokens, order: int) -> float:
    """Return the fraction of n-grams that occur earlier in `tokens`, or 0 if there is none."""
    return 1 - compute_distinct_n([tokens], order) if len(tokens) >= order else 0.0


def compute_ngram_overlap(tokens: Tokens, source: Tokens, order: int) -> float:
    """Return the fraction of the n-grams of `tokens` that occur in `source`, or 0 for none."""
    ngrams = get_ngrams(tokens, order)
    source_ngrams = set(get_ngrams(source, order))
    return sum(ngram in source_ngrams for ngram in ngrams) / max(len(ngrams), 1)


class BleuReferences:
    """Indexed references: BLEU against a corpus costs the same as against a single reference."""

    def __init__(self, references: Iterable[Tokens], max_order: int) -> None:
        self._max_order = max_order
        self._length_counts: Counter[int] = Counter()
        # The highest and second-highest count of each n-gram in any one reference.
        self._top_counts: dict[Ngram, tuple[int, int]] = {}
        for tokens in references:
            self._length_counts[len(tokens)] += 1
            for order in range(1, max_order + 1):
                for ngram, count in Counter(get_ngrams(tokens, order)).items():
                    highest, second = self._top_counts.get(ngram, (0, 0))
                    self._top_counts[ngram] = max(highest, count), max(second, min(highest, count))

    def compute_bleu(self, tokens: Tokens, *, exclude_self: bool = False) -> float:
        """Return sentence BLEU. With `exclude_self`, `tokens` is a reference and is left out."""
        precisions = []
        for order in range(1, self._max_order + 1):
            counts = Counter(get_ngrams(tokens, order))
            match_count = 0
            for ngram, count in counts.items():
                highest, second = self._top_counts.get(ngram, (0, 0))
                reference_count = second if exclude_self and count == highest else highest
                match_count += min(count, reference_count)
            if order == 1 and not match_count:
                return 0.0
            precisions.append((match_count or _SMOOTHING_EPSILON) / max(counts.total(), 1))
        lengths = self._length_counts
        if exclude_self:
            lengths = lengths - Counter([len(tokens)])
        closest_length = min(lengths, key=lambda length: (abs(length - len(tokens)), length))
        log_brevity_penalty = min(0, 1 - closest_length / len(tokens))
        return exp(log_brevity_penalty + fmean(map(log, precisions)))


def compute_self_bleu(samples: Sequence[Tokens], max_order: int) -> float:
    """Return the mean BLEU of each sample against the others. It grows with the sample count."""
    references = BleuReferences(samples, max_order)
    return fmean(references.compute_bleu(tokens, exclude_self=True) for tokens in samples)
