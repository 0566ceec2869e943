"""Recognizes a request for a person.

A pattern must match a whole clause, so "How do I talk to a person I like?" is no request. A missed
request usually gets the fallback, after which the page offers a person too.
"""

import re
from dataclasses import dataclass

from model.text.words import tokenize_words

_MAX_MESSAGE_LENGTH = 1000  # characters; a longer message is pasted text
_MAX_CLAUSE_LENGTH = 120  # characters; bounds backtracking
_CLAUSE_SEPARATOR = re.compile(r"[.,;!?\n\u060c\u061f\u3002\uff01\uff0c\uff1f]|\s[-\u2013\u2014]\s")


@dataclass(frozen=True)
class RequestLanguage:
    request: str  # a pattern of `tokenize_words` tokens, joined by spaces
    prefixes: str  # the words that may precede `request`
    fillers: str  # the words that may precede and follow it
    bare_request: str  # a pattern that counts only as the entire message
    offer_reply: str
    unavailable_reply: str


_HUMAN = (
    "(real|live|actual|human) (live )?(person|people|human|humans|being|agent|operator|"
    "representative|support|help)( being)?|human( being)?|live chat"
)
_STAFF = (
    f"{_HUMAN}|humans|person|(some|any)(one|body)( real| else)?|(support|customer service) "
    "(agent|team|staff|person|rep|representative)|customer (service|support|care)|support|agent|"
    "operator|representative|rep|advis[eo]r|manager|supervisor|employee|staff( member)?|"
    "member of staff|team|your (\\w+ ){0,2}(agent|executive|representative|team)"
)
_ARTICLE = "(an? |the |your |one of your )?"
_LANGUAGES = (
    RequestLanguage(
        request=(
            "((speak|speaking|talk|talking|chat|chatting)( directly)? (to|with)|"
            "(connect|be connected|be transferred|escalate( this| it)?|"
            "(connect|transfer|put|pass|hand|forward|switch) me)"
            "( through| over| on| off| in touch)? (to|with)|"
            f"get (through to|in touch with|hold of)|reach|contact) {_ARTICLE}({_STAFF})s?"
            "( (from|in|at|on) (your |the )?(\\w+ )?(team|support|service|company))?"
            "( (about|regarding) (my|this|that|it|an?|the)( \\w+)*)?|"
            f"(want|need|like|prefer|get|get me|give me|have|is there) {_ARTICLE}"
            f"({_HUMAN}|agent|operator|representative)|"
            f"(can|could) {_ARTICLE}({_HUMAN}) (help|assist|call|contact|reply to)( me)?"
        ),
        prefixes=(
            "i|i'd|id|i'm|would|like|want|wanna|need|to|can|could|may|will|you|me|let|how|do|"
            "is|it|there|a|any|way|possible|be|am|trying|rather|prefer|just|really|"
            "hi|hello|hey|ok|okay|no|so|but|and"
        ),
        fillers=(
            "please|pls|plz|now|right now|right away|asap|immediately|instead|here|thanks|urgently|"
            "today|for help|available|already|not a bot|not a robot|i can (talk|speak) (to|with)"
        ),
        bare_request=(
            f"(please )?(an? )?({_HUMAN}|(chat )?agent|operator|representative|"
            "customer (service|care|support))( please| now| pls)*"
        ),
        offer_reply="I can pass this conversation to a person.",
        unavailable_reply="I'm an automated assistant, and I can't connect you to a person here.",
    ),
    RequestLanguage(
        request=(
            "mit (einem |einer |dem )?(echten |richtigen )?(menschen|person|mitarbeiter(in)?|"
            "berater(in)?|kundenservice|jemandem) (sprechen|reden|chatten|verbinden)|"
            "verbinden sie mich (bitte )?mit einem (menschen|mitarbeiter)|"
            "einen (menschen|mitarbeiter) sprechen"
        ),
        prefixes="ich|möchte|will|würde|gerne?|kann|können|sie|mich|wie|hallo",
        fillers="bitte|jetzt|sofort",
        bare_request="(mitarbeiter|kundenservice)( bitte)?",
        offer_reply="Ich kann dieses Gespräch an einen Menschen weitergeben.",
        unavailable_reply="Ich bin ein Bot und kann Sie hier nicht mit einem Menschen verbinden.",
    ),
    RequestLanguage(
        request=(
            "(hablar|chatear|comunicarme|p[aá]same|ponme) con (una? |el )?(persona|humano|agente|"
            "asesor|operador|representante|alguien)( real| humano)?"
        ),
        prefixes="yo|quiero|quisiera|necesito|puedo|me|gustaría|c[oó]mo|hola",
        fillers="por favor|ahora",
        bare_request="(agente|asesor|operador)( por favor)?",
        offer_reply="Puedo pasar esta conversación a una persona.",
        unavailable_reply="Soy un asistente automático y aquí no puedo pasarle con una persona.",
    ),
    RequestLanguage(
        request=(
            "(parler|discuter) (à|a|avec) (une? )?(vraie? |être )?(humain|personne|conseiller|"
            "conseillère|agent|opérateur|quelqu'un)( réelle| humain)?"
        ),
        prefixes="je|j'aimerais|veux|voudrais|souhaite|puis|peux|comment|bonjour",
        fillers="s'il (vous|te) pla[iî]t|svp|maintenant",
        bare_request="(un )?(conseiller|humain)( svp)?",
        offer_reply="Je peux transmettre cette conversation à une personne.",
        unavailable_reply="Je suis un robot et je ne peux pas vous mettre en relation ici.",
    ),
    RequestLanguage(
        request="(التحدث|التواصل|[أا]تحدث|[أا]تكلم) (مع|[إا]لى) (شخص|موظف|[إا]نسان)( حقيقي)?",
        prefixes="[أا]ريد|[أا]ن|هل|يمكنني|ممكن|كيف",
        fillers="من فضلك|الآن",
        bare_request="موظف|خدمة العملاء",
        offer_reply="يمكنني تحويل هذه المحادثة إلى أحد الموظفين.",
        unavailable_reply="أنا مساعد آلي، ولا يمكنني تحويلك إلى موظف هنا.",
    ),
    RequestLanguage(
        request="(转|转 接|找|联 系|要) (人 工|真 人)( 客 服| 服 务)?",
        prefixes="我|想|要|请|帮|给|怎|么",
        fillers="吧|吗",
        bare_request="人 工( 客 服| 服 务)?",
        offer_reply="我可以把这段对话转给人工客服。",
        unavailable_reply="我是自动助手\uff0c无法在这里为您转接人工客服。",
    ),
)


def _compile_clause_pattern(language: RequestLanguage) -> re.Pattern[str]:
    prefix = f"(({language.prefixes}|{language.fillers}) )*"
    return re.compile(f"{prefix}({language.request})( ({language.fillers}))*")


_CLAUSE_PATTERNS = {language: _compile_clause_pattern(language) for language in _LANGUAGES}


def detect_person_request(message: str) -> RequestLanguage | None:
    """Return the language in which `message` asks for a person, or None if it does not."""
    if len(message) > _MAX_MESSAGE_LENGTH:
        return None
    clauses = [" ".join(tokenize_words(clause)) for clause in _CLAUSE_SEPARATOR.split(message)]
    whole_message = " ".join(filter(None, clauses))
    short_clauses = [clause for clause in clauses if len(clause) <= _MAX_CLAUSE_LENGTH]
    for language, pattern in _CLAUSE_PATTERNS.items():
        is_bare_request = re.fullmatch(language.bare_request, whole_message)
        if is_bare_request or any(map(pattern.fullmatch, short_clauses)):
            return language
    return None
