"""Reply templates. They are parsed once, on loading, so a slot's value is never parsed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from zlib import crc32

from app.chat.rules.pattern_syntax import NAME
from app.chat.rules.reflection import Reflector

_TOKEN_REGEX = re.compile(rf"\{{\{{|\}}\}}|\{{ *({NAME}) *(\| *reflect *)?\}}|[{{}}]|[^{{}}]+")


class TemplateError(ValueError):
    """The message is the cause, as a clause."""


@dataclass(frozen=True)
class Field:
    name: str
    is_reflected: bool


class Template:
    def __init__(self, source: str) -> None:
        self._fields: list[Field] = []
        self._literals = [""]  # before, between and after the fields
        for token in _TOKEN_REGEX.finditer(source):
            if token[1]:
                self._fields.append(Field(token[1], bool(token[2])))
                self._literals.append("")
            elif token[0] in ("{", "}"):
                raise TemplateError("write {name} or {name|reflect}, and double a literal brace")
            else:
                self._literals[-1] += token[0][0] if token[0] in ("{{", "}}") else token[0]
        self.names = frozenset(field.name for field in self._fields)

    def render(self, values: Mapping[str, str], reflector: Reflector) -> str:
        parts = [self._literals[0]]
        for field, literal in zip(self._fields, self._literals[1:], strict=True):
            value = values[field.name]
            parts += [reflector.reflect_pronouns(value) if field.is_reflected else value, literal]
        return "".join(parts).strip()

    def matches_reply(self, reply: str) -> bool:
        """Return whether some slot values would render as `reply`."""
        if not self._fields:
            return reply == self._literals[0]
        prefix, *inner_literals, suffix = self._literals
        if not (reply.startswith(prefix) and reply.endswith(suffix)):
            return False
        position = len(prefix)
        for literal in inner_literals:
            position = reply.find(literal, position)
            if position < 0:
                return False
            position += len(literal)
        return position <= len(reply) - len(suffix)


def choose_template(
    templates: Sequence[Template], message: str, previous_replies: Sequence[str]
) -> Template:
    """Return the least recently used of `templates`. A hash of `message` breaks ties."""

    def find_last_use(template: Template) -> int:
        return max(
            (
                turn_index
                for turn_index, reply in enumerate(previous_replies)
                if template.matches_reply(reply)
            ),
            default=-1,
        )

    offset = crc32(message.encode()) % len(templates)
    return min([*templates[offset:], *templates[:offset]], key=find_last_use)
