"""What counts as the same name."""

import unicodedata

TYPED = "\ue000"  # Starts the text of a cell that was a true number, which no decimal mark can then affect.
_INVISIBLE = {0xA0: " ", 0x202F: " ", 0x200B: None, 0xFEFF: None, 0xAD: None, ord(TYPED): None}


def clean_level(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def loosely(name: str) -> str:
    """A header without regard to case, spaces or underscores."""
    return "".join(clean_level(name).casefold().replace("_", " ").split())
