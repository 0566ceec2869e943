"""Parses ratings written as numbers, words, stars or emoji, and infers a column's scale."""

import re
from dataclasses import dataclass
from functools import lru_cache
from math import isfinite
from typing import Self

from app.data_io.columns import normalize_name
from app.data_io.errors import FileError, RowError

_WORDS_BY_SCORE = {
    1.0: "up thumbsup thumbup upvote like liked good positive pos helpful chosen desirable correct",
    -1.0: "down thumbsdown thumbdown downvote dislike disliked bad negative neg unhelpful "
    "nothelpful rejected undesirable incorrect",
    0.0: "neutral",
}
_SCORE_BY_WORD = {word: score for score, words in _WORDS_BY_SCORE.items() for word in words.split()}
_SCORE_BY_EMOJI = {"\N{THUMBS UP SIGN}": 1.0, "\N{THUMBS DOWN SIGN}": -1.0}
_BOOLEAN_VALUES = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_MISSING_VALUES = {
    "",
    "-",
    "--",
    "\N{EN DASH}",
    "\N{EM DASH}",
    "n/a",
    "#n/a",
    "na",
    "nan",
    "null",
    "none",
}
_STAR_CHARACTERS = "\N{BLACK STAR}\N{WHITE MEDIUM STAR}"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_NUMBER_WITH_UNIT = re.compile(rf"({_NUMBER}) *(?:(%)|(stars?)|(?:/|of|out of) *(5|10|100))?")
_ACCOUNTING_NEGATIVE = re.compile(r"\((\d+(?:[.,]\d+)?)\)")  # (1) is -1
_RANGE = re.compile(rf"({_NUMBER}) *(?::|\.\.|to|-|\N{{EN DASH}}) *({_NUMBER})")
_SCALE_ANNOTATION = re.compile(r"[(\[](.*?\d.*?)(?: stars)?[)\]]")  # as in "Rating (1-5)"
_BINARY_COLUMNS = {"label", "thumb", "thumbs", "thumbsup", "liked", "like", "helpful", "ktotag"}


@dataclass(frozen=True)
class RatingScale:
    worst: float
    best: float

    @classmethod
    def from_text(cls, text: str) -> Self | None:
        """Parse a range such as "1:5" or "0 to 10". Return None if `text` is no valid range."""
        match = _RANGE.fullmatch(text.strip().replace("..", ":"))
        if match is None:
            return None
        worst, best = map(float, match.groups())
        return cls(worst, best) if worst != best and isfinite(worst - best) else None

    def normalize_value(self, value: float) -> float:
        """Map `value` linearly to [-1, 1]. Raise RowError if it is outside the scale."""
        fraction = (value - self.worst) / (self.best - self.worst)
        if not 0 <= fraction <= 1:
            raise RowError(f"the rating {value:g} is not from {self.worst:g} to {self.best:g}")
        return round(2 * fraction - 1, 9)


SIGNED_SCALE = RatingScale(-1, 1)
UNIT_SCALE = RatingScale(0, 1)
_FIVE_STAR_SCALE = RatingScale(1, 5)
_COMMON_SCALES = (
    SIGNED_SCALE,
    UNIT_SCALE,
    _FIVE_STAR_SCALE,
    RatingScale(0, 5),
    RatingScale(1, 10),
    RatingScale(0, 10),
    RatingScale(0, 100),
)


@dataclass(frozen=True)
class RawRating:
    value: float
    scale: RatingScale | None = None  # None for a number with no unit


class ClassName(str):
    """A cell of a column that its file declares as labels, which may be ratings in any words."""


def parse_rating(cell: object) -> RawRating | None:
    """Return the rating in `cell`. A blank cell gives None, which differs from a rating of 0."""
    return None if cell is None else _parse_rating_text(str(cell).strip().casefold())


@lru_cache(maxsize=1024)
def _parse_rating_text(text: str) -> RawRating | None:
    if text.startswith("[") and text.endswith("]") and "," not in text:  # a list of one score
        text = text[1:-1].strip(" \"'")
    if text in _MISSING_VALUES:
        return None
    if match := _ACCOUNTING_NEGATIVE.fullmatch(text):
        text = f"-{match[1]}"
    if match := _NUMBER_WITH_UNIT.fullmatch(text.replace(",", ".").replace("\N{MINUS SIGN}", "-")):
        number, percent_sign, star_unit, denominator = match.groups()
        if percent_sign or denominator in ("10", "100"):
            return RawRating(float(number), RatingScale(0, float(denominator or 100)))
        return RawRating(float(number), _FIVE_STAR_SCALE if star_unit or denominator else None)
    if text[0] in _STAR_CHARACTERS:
        return RawRating(sum(map(text.count, _STAR_CHARACTERS)), _FIVE_STAR_SCALE)
    word = normalize_name(text)
    if word in _BOOLEAN_VALUES:
        return RawRating(_BOOLEAN_VALUES[word], UNIT_SCALE)
    score = _SCORE_BY_EMOJI.get(text[0], _SCORE_BY_WORD.get(word))
    if score is None:
        raise RowError(f'"{text[:40]}" is not a rating: use a number, or words such as up and down')
    return RawRating(score, SIGNED_SCALE)


def infer_scale(column: str, min_value: float, max_value: float) -> RatingScale:
    """Return the scale of `column`, whose numbers range from `min_value` to `max_value`.

    Raise FileError unless one scale is far likelier than any other: a wrong one inverts ratings.
    """
    if annotation := _SCALE_ANNOTATION.search(column):
        if scale := RatingScale.from_text(annotation[1]):
            return scale
        raise FileError(
            f'the scale of "{column}" is ambiguous', option_advice="Give it as --scale=WORST:BEST."
        )
    name = normalize_name(column)
    observed_scale = RatingScale(min_value, max_value)
    if observed_scale in _COMMON_SCALES:
        return observed_scale
    if -1 <= min_value < 0 and max_value <= 1:
        return SIGNED_SCALE
    is_in_unit_range = min_value >= 0 and max_value <= 1
    if is_in_unit_range and (name in _BINARY_COLUMNS or min_value < 0.5 < max_value):
        return UNIT_SCALE
    if 1 <= min_value <= max_value <= 5 and ("star" in name or min_value < max_value == 5):
        return _FIVE_STAR_SCALE
    raise _build_ambiguous_scale_error(column, min_value, max_value)


def _build_ambiguous_scale_error(column: str, min_value: float, max_value: float) -> FileError:
    example = next(
        (scale for scale in _COMMON_SCALES if scale.worst <= min_value and max_value <= scale.best),
        RatingScale(min_value, max_value),
    )
    if min_value < max_value:
        observation = f"range from {min_value:g} to {max_value:g}"
    else:
        observation = f"are all {min_value:g}"
    return FileError(
        f'the ratings in "{column}" {observation}, so their scale is ambiguous',
        option_advice="Give its worst and its best rating, "
        f"as in --scale={example.worst:g}:{example.best:g}.",
    )
