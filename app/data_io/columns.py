"""Maps a table's columns, or a JSON row's keys, to roles such as prompt, response and score."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from app.data_io.errors import FileError

# For each role: its standard column names, and fallback names that count only if no standard name
# is present. A name that two roles list goes to the earlier role.
_COLUMN_NAMES_BY_ROLE = {
    "messages": ("messages conversations", "conversation dialogue dialog chat"),
    "chosen": ("chosen preferredoutput chosenresponse responsechosen", "chosenmessages"),
    "rejected": (
        "rejected nonpreferredoutput rejectedresponse responserejected",
        "rejectedmessages",
    ),
    "prompt": (
        "prompt question query instruction usermessage userinput userprompt userquery userquestion",
        "input message request human user customer q questions frage fragen pregunta pergunta "
        "domanda vraag вопрос 问题 問題 質問 질문",
    ),
    "response": (
        "response reply answer completion botresponse botreply botanswer botmessage airesponse "
        "assistantresponse assistantreply assistantmessage modelresponse modeloutput",
        "output assistant bot chatbot ai gpt a answers antwort antworten réponse respuesta "
        "resposta risposta antwoord ответ 答案 回答 답변",
    ),
    "score": (
        "score rating stars label reward thumbs thumb vote ktotag userrating userscore starrating "
        "feedbackscore thumbsup thumbsupdown upvotes likes",
        "liked like helpful grade feedback userfeedback",
    ),
    "downs": ("thumbsdown thumbdown downvote downvotes dislike dislikes disliked", ""),
    "input": ("", "input context"),  # the second half of the prompt, in Alpaca and Dolly
    "media": ("images videos audios", "image"),
    "system": ("system systemprompt systemmessage", ""),
    "history": ("history", ""),
    "user": ("userid rater raterid", "username user"),
    "comment": ("comment comments", "feedback userfeedback note notes"),
    "correction": ("correction", ""),
    "learn": ("learn", ""),
    "time": ("", "createdat timestamp datetime date created sentat"),
}
ROLES = tuple(_COLUMN_NAMES_BY_ROLE)

_DIALOGUE_ROLE_SETS = ({"messages"}, {"prompt", "response"}, {"chosen", "rejected"})
_MAX_CACHED_HEADERS = 1000  # JSON rows may have different keys in every row
_BRACKETED_TEXT = re.compile(r"\(.*?\)|\[.*?\]")
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return `name` in a form in which `User Rating (1-5)` equals `user_rating`."""
    return _NON_ALPHANUMERIC.sub("", _BRACKETED_TEXT.sub("", name).casefold())


@lru_cache(maxsize=_MAX_CACHED_HEADERS)
def normalize_header(header: tuple[str, ...]) -> Mapping[str, str]:
    """Return the columns of `header` by their normalized names."""
    return {normalize_name(column): column for column in header}


class ColumnMapper:
    """`overrides` maps a role to the column that `--column` names, or to "" for no column."""

    def __init__(self, overrides: Mapping[str, str] | None = None) -> None:
        self.overrides = overrides or {}
        self._map_header = lru_cache(_MAX_CACHED_HEADERS)(self._assign_roles)
        self._assigned_roles: set[str] = set()

    def map_roles(self, column_names: Iterable[str]) -> dict[str, str]:
        """Return the column for each role that `column_names` contains."""
        return self._map_header(tuple(column_names))

    def has_dialogue_columns(self, column_names: Iterable[str]) -> bool:
        return any(map(set(self.map_roles(column_names)).issuperset, _DIALOGUE_ROLE_SETS))

    def find_unmatched_override(self) -> str | None:
        """Return a column name in `overrides` that no header has contained so far."""
        for role, column in self.overrides.items():
            if column and role not in self._assigned_roles:
                return column
        return None

    def _assign_roles(self, header: tuple[str, ...]) -> dict[str, str]:
        column_by_role = {}
        unassigned_columns = list(header)
        for role, override in self.overrides.items():
            matches = _match_columns(unassigned_columns, [normalize_name(override)])
            if override and matches:
                column_by_role[role] = override if override in matches else matches[0]
                unassigned_columns.remove(column_by_role[role])
        for role in ROLES:
            if role not in self.overrides and (column := _detect_column(role, unassigned_columns)):
                column_by_role[role] = column
                unassigned_columns.remove(column)
        self._assigned_roles.update(column_by_role)
        return column_by_role


def _detect_column(role: str, columns: list[str]) -> str | None:
    """Return the one of `columns` that has a standard or fallback name of `role`."""
    standard_names, fallback_names = map(str.split, _COLUMN_NAMES_BY_ROLE[role])
    matches = _match_columns(columns, standard_names)
    if len(matches) > 1:
        raise FileError(
            f'both "{matches[0]}" and "{matches[1]}" could hold the {role}',
            option_advice=f'Select one, as in --column "{role}={matches[0]}".',
        )
    for name in fallback_names:
        matches = matches or _match_columns(columns, [name])
    return matches[0] if matches else None


def _match_columns(columns: list[str], normalized_names: list[str]) -> list[str]:
    return [column for column in columns if normalize_name(column) in normalized_names]
