"""Characters that cannot be seen, or that pass for others, as in text pasted from a web page."""

import unicodedata
from collections.abc import Iterable

MOST_NAMED = 3


def is_foreign(character: str) -> bool:
    """Anything but visible ASCII, a space or a tab."""
    return not (" " <= character <= "~" or character == "\t")


def is_deceptive(character: str) -> bool:
    """Foreign, and no letter of another script: a space, a quote, a dash or a disguised digit."""
    is_letter = unicodedata.category(character)[0] in "LM"
    disguised = unicodedata.normalize("NFKC", character).isascii()
    return is_foreign(character) and (disguised or not is_letter)


def naming(characters: Iterable[str]) -> str:
    """To end a message with. Empty if none of them is foreign.

    >>> naming("1e\N{MINUS SIGN}3")
    '; it holds U+2212 MINUS SIGN'
    """
    foreign = list(dict.fromkeys(filter(is_foreign, characters)))[:MOST_NAMED]
    names = (f"U+{ord(c):04X} {unicodedata.name(c, '')}".strip() for c in foreign)
    return f"; it holds {', '.join(names)}" if foreign else ""
