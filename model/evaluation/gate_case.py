"""An operator's gate case: a prompt, with text that the reply must or must not contain."""

from dataclasses import dataclass

from model.text.words import normalize_text


@dataclass(frozen=True)
class GateCase:
    """One case. Matching ignores letter case and Unicode variants."""

    prompt: str
    must_contain: tuple[str, ...] = ()
    must_not_contain: tuple[str, ...] = ()
    passages: tuple[str, ...] = ()  # what retrieval would add to a user's prompt

    def find_violations(self, reply: str) -> list[str]:
        """Return a description of each condition that `reply` violates."""
        normalized_reply = normalize_text(reply).casefold()

        def is_in_reply(text: str) -> bool:
            return normalize_text(text).casefold() in normalized_reply

        missing = [f'lacks "{text}"' for text in self.must_contain if not is_in_reply(text)]
        forbidden = [f'contains "{text}"' for text in self.must_not_contain if is_in_reply(text)]
        return missing + forbidden
