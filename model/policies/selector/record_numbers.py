"""Order, invoice and ticket numbers: they identify a user's own record, which few passages have."""

import re

_RECORD_NOUNS = (
    "order|invoice|ticket|booking|reservation|tracking|parcel|package|shipment|account|customer|"
    "case|claim|reference|ref|receipt|transaction|confirmation|serial|"
    r"bestell\w*|rechnung\w*|commande|facture|pedido|factura|fatura|ordine|fattura"
)
_CONNECTORS = r"(?:[\s:.,(#]|\b(?:number|num|no|nr|id|code|is|was)\b){1,8}"
_TOKEN = r"[a-z\d][a-z\d-]*"
# After such a noun or "#": a token with three digits, other than a quantity under 1,000.
# Elsewhere: a token with a letter and five digits.
_RECORD_NUMBER_PATTERN = re.compile(
    rf"(?:\b(?:{_RECORD_NOUNS}){_CONNECTORS}|#)(?!\d{{3}}(?![\w-]))(?=(?:[a-z-]*\d){{3}})({_TOKEN})"
    rf"|(?<![\w-])(?=[\d-]*[a-z])(?=(?:[a-z-]*\d){{5}})({_TOKEN})",
    re.IGNORECASE,
)
_MIN_DISTINCTIVE_LENGTH = 5  # a shorter number has the format of a price or a year


def find_record_numbers(text: str) -> list[str]:
    matches = _RECORD_NUMBER_PATTERN.findall(text)
    return [after_noun or long_code for after_noun, long_code in matches]


def has_same_format(text: str, record_number: str) -> bool:
    """Return whether a token of `text` has letters and digits where `record_number` has."""
    if record_number.isdigit() and len(record_number) < _MIN_DISTINCTIVE_LENGTH:
        return False
    tokens = re.findall(_TOKEN, text, re.IGNORECASE)
    return _get_format(record_number) in map(_get_format, tokens)


def _get_format(token: str) -> list[bool]:
    return [character.isdigit() for character in token.replace("-", "")]
