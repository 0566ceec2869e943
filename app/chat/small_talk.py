"""Recognizes a message that is only a greeting, thanks, an acknowledgment or a farewell."""

import re
from dataclasses import dataclass

from model.text.words import tokenize_words

_MAX_MESSAGE_LENGTH = 80  # characters
# Words that may accompany a phrase without making the message a request.
_FILLERS = (
    "oh|ah|yes|good|nice|and|again|there|all|everyone|team|guys|bot|sir|madam|friend|so much"
    "|very much|a lot|for your help|for the help|for that|for the info|for the information"
    "|for the answer|for your time|today|anyway|super|sehr|schön|gut|alles klar|nein|für die hilfe"
    "|für ihre hilfe|für deine hilfe|für die antwort|zusammen|beaucoup|你|您|啊|呀|了|好的|的帮助"
)


@dataclass(frozen=True)
class SmallTalk:
    """One kind of small talk in one language."""

    phrases: tuple[str, ...]
    reply: str


_ACKNOWLEDGMENT_REPLY = "Is there anything else I can help with?"
_REPLIES_BY_PHRASES = {
    "ok|okay|great|cool|perfect|awesome|alright|got it|i see|understood|that helps|that helped"
    "|that worked|it works now|that was helpful|that's helpful|very helpful": _ACKNOWLEDGMENT_REPLY,
    "hi|hello|hey|hi there|hello there|hey there|hiya|howdy|greetings|good morning|good afternoon"
    "|good evening|good day|i have a question": "Hello! How can I help?",
    "how are you|how are you doing|how's it going|what's up": "Fine, thanks! How can I help?",
    "thanks|thank you|many thanks|thank u|thanks a lot|thank you very much|thx|ty|cheers"
    "|much appreciated": "You're welcome! Is there anything else I can help with?",
    "bye|goodbye|good bye|bye for now|see you|see you later|good night|have a nice day"
    "|have a good day|no thanks|no thank you|that's all|nothing else": "Goodbye!",
    "hallo|guten tag|guten morgen|guten abend|servus|moin|grüß gott": "Hallo! Wie kann ich helfen?",
    "danke|vielen dank|dankeschön": "Gern geschehen!",
    "tschüss|auf wiedersehen": "Auf Wiedersehen!",
    "bonjour|bonsoir|salut": "Bonjour ! Comment puis-je vous aider ?",
    "merci": "Je vous en prie !",
    "au revoir": "Au revoir !",
    "hola|buenos días|buenas tardes|buenas noches": "¡Hola! ¿En qué puedo ayudar?",
    "gracias|muchas gracias": "¡De nada!",
    "adiós|hasta luego": "¡Adiós!",
    "olá|bom dia|boa tarde": "Olá! Como posso ajudar?",
    "obrigado|obrigada": "De nada!",
    "ciao|buongiorno|buonasera": "Ciao! Come posso aiutare?",
    "grazie|grazie mille": "Prego!",
    "你好|您好|嗨|早上好|晚上好": "您好\uff01请问有什么可以帮您\uff1f",
    "谢谢|多谢|感谢|非常感谢": "不客气\uff01",
    "再见|拜拜": "再见\uff01",
    "こんにちは|こんばんは|おはようございます": "こんにちは。ご用件をどうぞ。",
    "ありがとう|ありがとうございます": "どういたしまして。",
}


def _normalize_phrase(text: str) -> str:
    """Return the words of `text`, each followed by a space, without repeated letters ("hiii")."""
    # A word's first letter is exempt, so that "TTY" is not "ty".
    return re.sub(r"\B(\w)\1+", r"\1", "".join(f"{word} " for word in tokenize_words(text)))


_SMALL_TALK_BY_PHRASE: dict[str, SmallTalk | None] = {
    **dict.fromkeys(map(_normalize_phrase, _FILLERS.split("|"))),
    **{
        _normalize_phrase(phrase): SmallTalk(tuple(phrases.split("|")), reply)
        for phrases, reply in _REPLIES_BY_PHRASES.items()
        for phrase in phrases.split("|")
    },
}
_PHRASE_PATTERN = re.compile(
    "|".join(map(re.escape, sorted(_SMALL_TALK_BY_PHRASE, key=len, reverse=True)))
)


def detect_small_talk(message: str) -> SmallTalk | None:
    """Return the kind of the last phrase of `message`, or None if it has any other content."""
    if len(message) > _MAX_MESSAGE_LENGTH:
        return None
    text = _normalize_phrase(message)
    phrases = _PHRASE_PATTERN.findall(text)
    if "".join(phrases) != text:
        return None
    kinds = filter(None, map(_SMALL_TALK_BY_PHRASE.get, reversed(phrases)))
    # "Thanks, that helped" is thanks.
    return min(kinds, key=lambda kind: kind.reply == _ACKNOWLEDGMENT_REPLY, default=None)
