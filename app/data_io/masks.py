"""Detects the flags that exclude a message or a row from the training loss."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from app.data_io.columns import normalize_name
from app.data_io.errors import RowError
from app.data_io.scores import parse_rating

_FALSE_VALUES = frozenset({"false", "no", "0", "0.0"})
_TRUE_VALUES = frozenset({"true", "yes", "1", "1.0"})
_INCLUSION_FLAGS = "weight loss lossweight lossscale lossmask steplossmask train training trainable"
# By normalized name, as OpenAI, ms-swift, LLaMA-Factory, Axolotl and others spell them.
MASKING_VALUES_BY_FLAG = {
    **dict.fromkeys(_INCLUSION_FLAGS.split(), _FALSE_VALUES),
    "masked": _TRUE_VALUES,
    "mask": frozenset({"true"}),  # by convention, a numeric mask is 1 where it includes
}
# Axolotl's lists of character spans, each with its own flag.
_SPAN_KEYS = ("train_detail", "training_detail")
_THUMB_KEYS = ("rating", "feedback", "annotation", "thumb", "thumbs", "vote", "score", "label")


def is_masked(fields: Mapping[str, object]) -> bool:
    """Return whether `fields`, of a row, a message or a content part, have a masking flag."""
    for name, masking_values in _select_flags(tuple(fields)):
        if str(fields[name]).strip().lower() in masking_values:
            return True
    for key in _SPAN_KEYS:  # a reply is imitated whole or not at all
        spans = fields.get(key)
        if isinstance(spans, list) and any(is_masked(s) for s in spans if isinstance(s, dict)):
            return True
    return False


@lru_cache(maxsize=1024)
def _select_flags(names: tuple[str, ...]) -> list[tuple[str, frozenset[str]]]:
    """Return each of `names` that is a flag, with its masking values."""
    return [
        (name, values)
        for name in names
        if (values := MASKING_VALUES_BY_FLAG.get(normalize_name(name)))
    ]


def may_be_rated_down(fields: Mapping[str, object], *, is_scale_known: bool) -> bool:
    """Return whether a message has a negative rating, or a number that may be one.

    `is_scale_known` means that the rating is also read as a column, whose scale is inferred.
    """
    for key in fields.keys() & _THUMB_KEYS:
        value = fields[key]
        with suppress(RowError):  # free text
            rating = parse_rating(value.get("rating") if isinstance(value, dict) else value)
            if rating is None:
                continue
            score = rating.scale.normalize_value(rating.value) if rating.scale else rating.value
            if score < 0 or not (rating.scale or is_scale_known):
                return True
    return False
