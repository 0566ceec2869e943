"""Translates a rule's pattern to an RE2 expression over the output of `mark_boundaries`.

Every atom also consumes the boundary marker after its character. A word boundary is then the start
of a line, in every script.
"""

import re
import unicodedata
from collections.abc import Mapping

import re2

from model.text.words import normalize_text

BOUNDARY = "(?m:^)"
# `$` allows trailing punctuation.
END = r"(?:[ .,;:!?)。،؟।]\n?)*\z"
START = r"\A(?:[¡¿]\n)*"
# Matches up to the end of a clause. The dot in "example.com" doesn't end one.
CLAUSE = r"(?:(?:[.,;!?]\n?)?[^ .,;!?。、،؟।\n]\n?| \n)+"

NAME = r"[^\W\d][\w-]*"
_TOKEN_REGEX = re.compile(
    rf"""
      \{{(?P<field>{NAME})\}}
    | \(\?P?<(?P<group>\w+)>
    | (?P<open>\((?!\?))
    | (?P<operator>\(\?[a-zA-Z-]*[:)]|\{{\d+(?:,\d*)?\}}|[)|*+?])
    | \\Q(?P<quoted>.*?)(?:\\E|$)
    | (?P<set>\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\])
    | (?P<escape>\\(?:[pPx]\{{[^}}]*\}}|[pP].|x..|[0-7]{{1,3}}|.))
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_ASSERTIONS = {"^": START, r"\A": START, "$": END, r"\z": END, r"\b": BOUNDARY}
_UNICODE_CLASSES = {r"\w": r"\pL\pM\pN_", r"\d": r"\p{Nd}", r"\s": r"\x20"}


class PatternError(ValueError):
    """The message is the cause, as a clause."""


def translate_pattern(
    source: str, value_expressions: Mapping[str, str], group_names: list[str] | None
) -> str:
    """Return the RE2 expression for `source`.

    `value_expressions` maps a slot's name to the expression for its values. Each group's name is
    appended to `group_names`; if that is None, the groups are non-capturing.
    """

    def open_group(name: str) -> str:
        if group_names is None:
            return "(?:"
        group_names.append(name)
        return "("

    parts = []
    for token in _TOKEN_REGEX.finditer(" ".join(unicodedata.normalize("NFC", source).split())):
        text = token[0]
        match token.lastgroup:
            case "field":
                name = token["field"]
                parts.append(f"{open_group(name)}{value_expressions.get(name, CLAUSE)})")
            case "group":
                parts.append(open_group(token["group"]))
            case "open":
                parts.append("(?:")
            case "operator":
                parts.append(text)
            case "quoted":
                parts.append(escape_literal(token["quoted"]))
            case _ if text in _ASSERTIONS:
                parts.append(f"(?:{_ASSERTIONS[text]})")
            case "set":
                parts.append(_wrap_atom(_translate_character_class(text)))
            case "escape":
                parts.append(_wrap_atom(_translate_escape(text)))
            case _:
                parts.append(_wrap_atom(text) if text in ". " else escape_literal(text))
    return "".join(parts)


def escape_literal(text: str) -> str:
    return (
        "(?:"
        + "".join(_wrap_atom(re2.escape(character)) for character in normalize_text(text))
        + ")"
    )


def _wrap_atom(atom: str) -> str:
    """Return `atom`, followed by an optional boundary marker."""
    return rf"(?:{atom}\n?)"


def _translate_escape(text: str) -> str:
    if text in (r"\B", r"\C", r"\n", r"\r", r"\t"):
        raise PatternError(f"{text} can't be used, as a message is read as one line of words")
    if text in _UNICODE_CLASSES:
        return f"[{_UNICODE_CLASSES[text]}]"
    if text.lower() in _UNICODE_CLASSES:
        return rf"[^\n{_UNICODE_CLASSES[text.lower()]}]"
    return rf"[^\n\p{text[2:]}]" if text.startswith(r"\P") else text


def _translate_character_class(character_class: str) -> str:
    """Return `character_class` with Unicode shorthands, and never matching a boundary marker."""
    character_class = re.sub(
        r"\\.", lambda escape: _UNICODE_CLASSES.get(escape[0], escape[0]), character_class
    )
    if not character_class.startswith("[^"):
        return character_class
    # A leading "]" or "-" is a literal only in the first position.
    escape_prefix = "\\" if character_class[2] in "]-" else ""
    return rf"[^\n{escape_prefix}{character_class[2:]}"
