"""Classifies what a rating's comment complains of, by English phrases."""

import re
from typing import Literal

# "tone" covers every complaint about manner other than length.
Complaint = Literal["wrong", "out_of_date", "off_topic", "too_long", "tone", "other"]

_PATTERN_SOURCES: dict[Complaint, str] = {
    "wrong": r"wrong|incorrect|inaccurate|false|untrue|mistaken?|made up|misleading|nonsense"
    r"|(?:not|\w+n'?t) (?:right|correct|true|accurate|work(?:ing)?)",
    "out_of_date": r"out[ -]?of[ -]date|out-?dated|obsolete|stale|no longer|any ?more|expired"
    r"|(?:has|have|was|were) changed|old (?:\w+ )?(?:info\w*|prices?|version|policy|address|hours)"
    r"|(?:not|\w+n'?t) (?:current|up[ -]to[ -]date)|last year'?s?",
    "off_topic": r"off[ -]?topic|irrelevant|unrelated|nothing to do with|misunderst\w+"
    r"|(?:not|\w+n'?t) (?:what i|my question|relevant|related|answer|ask|address)|i asked",
    "too_long": r"(?:too|so|very|overly) (?:long|lengthy|much (?:text|detail|information))"
    r"|too many words|wordy|verbose|long-?winded|rambl\w+|wall of text|tl;? ?dr|shorter|shorten"
    r"|(?:be|more|less) (?:brief|concise|succinct|text)|keep it (?:short|brief)",
    "tone": r"rude(?:ly)?|impolite|unfriendly|condescending|patroni[sz]ing|robotic|curt|tone"
    r"|(?:too|so|very) (?:formal|informal|casual|blunt|cold|technical|chatty)|jargon|emojis?"
    r"|(?:be|more) (?:polite|friendly|formal|casual)|friendlier|nicer|formatting|hard to read",
}
_PATTERNS = {kind: re.compile(rf"\b(?:{source})\b") for kind, source in _PATTERN_SOURCES.items()}
_MANNER_COMPLAINTS: frozenset[Complaint] = frozenset({"too_long", "tone"})
_NEGATION_PATTERN = re.compile(r"(?:\bnot|n't|\bnothing) $")
# Words that can accompany a complaint about manner without adding one about content.
_NEUTRAL_WORDS = frozenset(
    re.findall(
        r"[\w']+",
        "a an the this that that's it it's its is was are be being been i i'm me my you your "
        "you're and but or so too very way far much bit little lot quite really just rather kind "
        "of to for in with though although please pls thanks answer answers reply replies response "
        "text message bot correct right accurate good fine ok okay helpful true info information "
        "sounds sounded seems feels felt comes across as make keep use could can should would like "
        "prefer want need needs more less fewer many next time read get point overly unnecessarily "
        "don't do stop using all bad poor awful terrible honestly",
    )
)


def classify_comment(comment: str) -> set[Complaint]:
    """Return the complaints in `comment`, or "other" if it has none that is known."""
    text = _normalize_text(comment)
    complaints = {
        kind
        for kind, pattern in _PATTERNS.items()
        for match in pattern.finditer(text)
        if not _NEGATION_PATTERN.search(text[max(match.start() - 9, 0) : match.start()])
    }
    return complaints or {"other"}


def is_about_manner(comment: str | None) -> bool:
    """Return whether `comment` complains of length or tone, and of nothing else."""
    if not comment or not classify_comment(comment) <= _MANNER_COMPLAINTS:
        return False
    remainder = _normalize_text(comment)
    for kind in sorted(_MANNER_COMPLAINTS):
        remainder = _PATTERNS[kind].sub(" ", remainder)
    # Any other word may be about content, as in "the transfer takes too long".
    return _NEUTRAL_WORDS.issuperset(re.findall(r"[\w']+", remainder))


def _normalize_text(text: str) -> str:
    return " ".join(text.lower().replace("\u2019", "'").split())
