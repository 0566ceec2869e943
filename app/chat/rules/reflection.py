"""Pronoun reflection: "my boss hates me" becomes "your boss hates you"."""

from collections.abc import Mapping

from app.chat.rules.utterance import BOUNDARY_MARKER, mark_boundaries, normalize_message

_PERSON_PAIRS = {
    "I am": "you are",
    "am I": "are you",
    "I was": "you were",
    "was I": "were you",
    "I wasn't": "you weren't",
    "I'm": "you're",
    "I've": "you've",
    "I'll": "you'll",
    "I'd": "you'd",
    "my": "your",
    "mine": "yours",
    "myself": "yourself",
}
# "You" is both subject and object, and only the adjacent words disambiguate it.
_WORDS_BEFORE_SUBJECT = "that if when because why how what think hope wish do did can will would"
_WORDS_AFTER_SUBJECT = (
    "can can't could will won't would should do don't did didn't have haven't had never always "
    "know think said want need like love hate understand"
)
_SUBJECTS = {"you": "I", "you are": "I am", "you were": "I was", "you weren't": "I wasn't"}
ENGLISH_REFLECTIONS = {
    "I": "you",
    "me": "you",
    "you": "me",
    **_PERSON_PAIRS,
    **{second_person: first_person for first_person, second_person in _PERSON_PAIRS.items()},
    **{f"you {verb}": f"I {verb}" for verb in _WORDS_AFTER_SUBJECT.split()},
    **{
        f"{word} {second_person}": f"{word} {first_person}"
        for word in _WORDS_BEFORE_SUBJECT.split()
        for second_person, first_person in _SUBJECTS.items()
    },
}


class Reflector:
    def __init__(self, reflections: Mapping[str, str]) -> None:
        self._reflections = {
            _split_tokens(normalize_message(phrase).casefold()): replacement
            for phrase, replacement in reflections.items()
        }
        self._phrase_lengths = sorted(
            {len(phrase) for phrase in self._reflections if phrase}, reverse=True
        )

    def reflect_pronouns(self, text: str) -> str:
        """Replace the longest phrase at each word, in one pass, so that none is replaced twice."""
        tokens = _split_tokens(text)
        folded_tokens = tuple(token.casefold() for token in tokens)
        parts = []
        position = 0
        while position < len(tokens):
            phrases = (
                folded_tokens[position : position + length] for length in self._phrase_lengths
            )
            phrase = next((phrase for phrase in phrases if phrase in self._reflections), None)
            parts.append(self._reflections[phrase] if phrase else tokens[position])
            position += len(phrase) if phrase else 1
        return "".join(parts)


def _split_tokens(text: str) -> tuple[str, ...]:
    return tuple(mark_boundaries(text).split(BOUNDARY_MARKER)[:-1])
