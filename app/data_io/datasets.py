"""Reads supervised training dialogues from any importable file, or from plain text."""

import gzip
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from sqlalchemy.orm import Session

from app.data_io.columns import ColumnMapper
from app.data_io.errors import DataIOError, FileError
from app.data_io.importer import ImportOptions, ImportSummary, read_file
from app.data_io.records import DemonstrationRecord, RatingRecord, Record, ReplyRecord, Turn
from app.data_io.source import SourceFile
from app.data_io.staging import LoggedReplyRating
from app.store import record_queries
from app.store.demonstrations import get_trainable_turn_indices
from app.store.tables import Reply
from model.types import Dialogue, Message


def read_dialogues(
    session: Session,
    paths: Sequence[Path],
    options: ImportOptions,
    summary: ImportSummary,
    is_abusive: Callable[[str], bool] = lambda correction: False,
) -> list[Dialogue]:
    """Return the demonstrations, positively rated replies and approved corrections in `paths`.

    Skipped rows are counted in `summary`. A correction is ignored if `is_abusive` flags it.
    """
    dialogues: list[Dialogue] = []

    def add_reply(
        history: Sequence[Message], reply: Reply | ReplyRecord, revisions: Sequence[RatingRecord]
    ) -> None:
        target = _select_target(reply.text, revisions, is_abusive) if reply.learn else None
        if target:
            dialogues.append(Dialogue((*history, Message("assistant", target)), (len(history),)))
        else:
            summary.unusable_counts["were not rated as good, or may not be learned"] += 1

    def add_record(record: Record | LoggedReplyRating) -> None:
        if isinstance(record, DemonstrationRecord):
            target_indices = tuple(get_trainable_turn_indices(record.messages))
            dialogues.append(Dialogue(_convert_turns(record.messages), target_indices))
        elif isinstance(record, ReplyRecord):
            add_reply(_convert_turns(record.messages), record, record.ratings)
        elif isinstance(record, LoggedReplyRating):
            reply = record_queries.get_reply(session, record.reply_id)
            add_reply(reply.history, reply, [record.rating])

    for path in paths:
        if _is_plain_text(path, options):
            dialogues.extend(map(Dialogue.from_sequence, _read_lines(path)))
        else:
            read_file(session, path, options, add_record, summary)
    if not dialogues:
        names = ", ".join(map(str, paths))
        raise DataIOError(f"{names}: there is no reply to imitate, such as one rated as good.")
    return dialogues


def _convert_turns(turns: Sequence[Turn]) -> tuple[Message, ...]:
    return tuple(Message(turn["role"], turn["content"]) for turn in turns)


def _select_target(
    reply_text: str, revisions: Sequence[RatingRecord], is_abusive: Callable[[str], bool]
) -> str | None:
    """Return the last approved correction, or else `reply_text` if its mean score is positive."""
    latest_ratings = {rating.user: rating for rating in revisions}.values()
    scores = []
    for rating in reversed(latest_ratings):
        if not rating.teaches or rating.score is None:
            continue
        if rating.correction and rating.review == "approved" and not is_abusive(rating.correction):
            return rating.correction
        scores.append(rating.score)
    return reply_text if scores and fmean(scores) > 0 else None


def _is_plain_text(path: Path, options: ImportOptions) -> bool:
    """Return whether `path` is a .txt file that is no table. Excel also saves TSV as .txt."""
    if not path.name.lower().removesuffix(".gz").endswith(".txt") or options.columns:
        return False
    try:
        return next(SourceFile(path, ColumnMapper()).iter_rows(), None) is None
    except FileError:
        return True


def _read_lines(path: Path) -> list[str]:
    """Return the non-blank lines of `path`, stripped."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            return list(filter(None, map(str.strip, file)))
    except UnicodeDecodeError as error:
        raise DataIOError(f"{path}: this is not UTF-8 text.") from error
    except (OSError, EOFError) as error:
        raise DataIOError(f"{path}: it can't be read ({error}).") from error
