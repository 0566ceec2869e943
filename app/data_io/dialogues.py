"""Parses a row of a third-party dataset: a rated reply, a preference pair or a demonstration."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from app.data_io.errors import HAS_MEDIA, HAS_NO_REPLY, RowError, UnusableRowError
from app.data_io.format_inference import FileFormatInference
from app.data_io.json_cells import decode_dialogue_cell, decode_json
from app.data_io.masks import is_masked
from app.data_io.messages import parse_dialogue, parse_text, parse_turns
from app.data_io.records import (
    DemonstrationRecord,
    RatingRecord,
    Record,
    ReplyRecord,
    Turn,
    compute_digest,
)
from app.data_io.scores import parse_rating
from app.store.demonstrations import get_trainable_turn_indices
from app.store.ratings import OPERATOR
from model.types import Role

_CellsByRole = Mapping[str, Any]

_MAX_KEYS_IN_ERROR = 12
_SPEAKER_BY_TEXT_ROLE: dict[str, Role] = {
    "prompt": "user",
    "response": "assistant",
    "chosen": "assistant",
    "rejected": "assistant",
}


@dataclass(frozen=True)
class ParsedRating:
    score: float
    raw_value: float  # part of the reply's id, which must not change with --scale


_POSITIVE_RATING = ParsedRating(1.0, 1.0)
_NEGATIVE_RATING = ParsedRating(-1.0, -1.0)


@dataclass(frozen=True)
class DialogueParser:
    file_format: FileFormatInference
    count_occurrence: Callable[[str], int]  # of a digest in this file, including this one

    def parse_row(self, row: Mapping[str, object]) -> list[Record]:
        """Return two records for a preference pair, and one for any other row."""
        mapper = self.file_format.source.columns
        if not mapper.has_dialogue_columns(row):
            keys = ", ".join(list(row)[:_MAX_KEYS_IN_ERROR]) or "none"
            raise RowError(
                "it holds neither messages, nor a prompt and a response, nor a chosen and a "
                f"rejected reply. Its keys are: {keys}"
            )
        column_by_role = mapper.map_roles(row)
        cells = {role: row[column] for role, column in column_by_role.items()}
        if _has_media(cells.get("media")):
            raise UnusableRowError(HAS_MEDIA)
        if is_masked(row):
            raise UnusableRowError("are masked")
        self._decode_json_cells(cells)
        if "chosen" in cells and "rejected" in cells:
            return self._parse_preference_pair(cells)
        dialogue = _build_dialogue(cells)
        rating = self._parse_rating(column_by_role, cells)
        if rating or "score" in cells:
            return [self.build_reply_record(cells, dialogue, rating)]
        # In a file with ratings, an unrated reply is of unknown quality, so it is no demonstration.
        if self.file_format.has_ratings or not _is_trainable(cells):
            return [self.build_reply_record(cells, dialogue, None)]
        self.file_format.check_no_unmapped_ratings()
        if not has_demonstrated_reply(dialogue):
            raise UnusableRowError(HAS_NO_REPLY)
        return [DemonstrationRecord(messages=dialogue)]

    def _decode_json_cells(self, cells: dict[str, Any]) -> None:
        for role, speaker in _SPEAKER_BY_TEXT_ROLE.items():
            if (cell := cells.get(role)) is None:
                continue
            is_encoded = decode_json(cell) is not cell
            if is_encoded or isinstance(cell, dict):
                is_json_column = is_encoded and self.file_format.has_json_cells
                cells[role] = decode_dialogue_cell(cell, speaker, is_json_column=is_json_column)
        for role in cells.keys() & {"messages", "history"}:
            cells[role] = decode_json(cells[role])

    def _parse_rating(
        self, column_by_role: Mapping[str, str], cells: _CellsByRole
    ) -> ParsedRating | None:
        if "downs" in cells:  # two counts or two flags; if both are 0, the reply is unrated
            up_count = _parse_vote_count(cells.get("score"))
            down_count = _parse_vote_count(cells["downs"])
            if vote_count := up_count + down_count:
                mean_score = (up_count - down_count) / vote_count
                return ParsedRating(mean_score, mean_score)
        elif rating := parse_rating(cells.get("score")):
            score = self.file_format.normalize_rating(column_by_role["score"], rating)
            return ParsedRating(score, rating.value)
        return _NEGATIVE_RATING if parse_text(cells.get("correction")) else None

    def _parse_preference_pair(self, cells: _CellsByRole) -> list[Record]:
        chosen = _build_preference_dialogue(cells, cells["chosen"])
        rejected = _build_preference_dialogue(cells, cells["rejected"])
        if chosen == rejected:
            raise UnusableRowError("prefer a reply to itself")
        return [
            self.build_reply_record(cells, chosen, _POSITIVE_RATING),
            self.build_reply_record(cells, rejected, _NEGATIVE_RATING),
        ]

    def build_rating_record(self, cells: _CellsByRole, rating: ParsedRating) -> RatingRecord:
        correction = parse_text(cells.get("correction")) or None
        return RatingRecord(
            user=parse_text(cells.get("user")) or OPERATOR,
            score=rating.score,
            comment=parse_text(cells.get("comment")) or None,
            correction=correction,
            review="pending" if correction else None,
            created_at=self.file_format.parse_timestamp(cells.get("time")),
        )

    def build_reply_record(
        self, cells: _CellsByRole, dialogue: list[Turn], rating: ParsedRating | None
    ) -> ReplyRecord:
        history, text = split_reply(dialogue)
        rating_record = self.build_rating_record(cells, rating) if rating else None
        user = rating_record.user if rating_record else parse_text(cells.get("user")) or OPERATOR
        # A negative rating of a masked reply is still learned, since the two agree.
        is_masked_target = "weight" in dialogue[-1] and not (rating and rating.score < 0)
        # The occurrence number keeps identical rows of one file as separate ratings. The digest
        # omits `created_at`, since re-saving a spreadsheet often truncates timestamps.
        digest = compute_digest(history, text, user, float(rating.raw_value) if rating else None)
        return ReplyRecord(
            id=f"import-{digest}-{self.count_occurrence(digest)}",
            user=user,
            created_at=rating_record.created_at
            if rating_record
            else self.file_format.parse_timestamp(cells.get("time")),
            messages=history,
            text=text,
            ratings=[rating_record] if rating_record else [],
            learn=_is_trainable(cells) and not is_masked_target,
        )


def split_reply(dialogue: list[Turn]) -> tuple[list[Turn], str]:
    """Return the history and the final reply's text. Raise RowError if either is missing."""
    if not has_prompt(dialogue):
        raise RowError("it has no prompt")
    *history, last_turn = dialogue
    if last_turn["role"] != "assistant" or not last_turn["content"]:
        raise RowError("it has no response")
    return history, last_turn["content"]


def has_prompt(dialogue: list[Turn]) -> bool:
    return any(turn["role"] == "user" and turn["content"] for turn in dialogue)


def has_demonstrated_reply(dialogue: list[Turn]) -> bool:
    """Return whether `dialogue` has an unmasked reply to a message that is not blank."""
    return any(dialogue[index - 1]["content"] for index in get_trainable_turn_indices(dialogue))


def _build_dialogue(cells: _CellsByRole) -> list[Turn]:
    history = _build_history(cells)
    response = parse_turns(cells.get("response"), "assistant")
    if "messages" not in cells:
        if history and response[: len(history)] == history:
            history = []  # an agent's output repeats its input
        split_reply(history + response)  # raises if the prompt or the response is blank
    elif history and history[-1]["role"] == "assistant":
        return history  # some datasets repeat the last message as the response
    return history + response


def _build_history(cells: _CellsByRole) -> list[Turn]:
    """Return the turns that precede the row's response, including the system prompt."""
    if "messages" in cells:
        turns = parse_dialogue(cells["messages"])
    elif turns := parse_turns(cells.get("prompt"), "user"):
        if input_text := parse_text(cells.get("input")):
            turns[-1]["content"] += f"\n\n{input_text}"
        turns = parse_dialogue(cells.get("history")) + turns
    if any(turn["role"] == "system" for turn in turns):
        return turns
    return parse_turns(cells.get("system"), "system") + turns


def _build_preference_dialogue(cells: _CellsByRole, reply_cell: object) -> list[Turn]:
    """Return the dialogue that ends in `reply_cell`, which may itself contain the prompt."""
    if "prompt" not in cells and "messages" not in cells:
        return parse_dialogue(reply_cell)
    turns = parse_turns(reply_cell, "assistant")
    contains_prompt = any(turn["role"] == "user" for turn in turns)
    return turns if contains_prompt else _build_history(cells) + turns


def _parse_vote_count(cell: object) -> float:
    rating = parse_rating(cell)
    return abs(rating.value) if rating else 0


def _is_trainable(cells: _CellsByRole) -> bool:
    flag = parse_rating(cells.get("learn"))
    return flag is None or flag.value > 0


def _has_media(cell: object) -> bool:
    return bool(cell) if isinstance(cell, list | dict) else parse_text(cell) not in ("", "[]")
