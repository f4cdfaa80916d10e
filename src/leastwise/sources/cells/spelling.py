"""What counts as the same name, or the same level."""

import re
import unicodedata

TYPED = "\ue000"  # Starts the text of a cell that was a true number, which no decimal mark can then affect.
_INVISIBLE = {0xA0: " ", 0x202F: " ", 0x200B: None, 0xFEFF: None, 0xAD: None, ord(TYPED): None}
# Full-width letters and half-width kana. All of NFKC would also make 10² into 102.
_WIDTHS = {code: unicodedata.normalize("NFKC", chr(code)) for code in (0x3000, *range(0xFF01, 0xFFEF))}


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def clean_level(text: str) -> str:
    return text if text.isascii() else composed(text.translate(_INVISIBLE)).strip()


def usual_width(text: str) -> str:
    return text if text.isascii() else composed(text.translate(_WIDTHS))


def loosely(name: str) -> str:
    """A header without regard to case, width, spaces or underscores."""
    return "".join(usual_width(clean_level(name)).casefold().replace("_", " ").split())


def plain_float(text: str) -> float | None:
    """The value of a text that Python and every other tool read as the same finite number."""
    return float(text) if re.fullmatch(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?", text) else None


def level_key(label: str) -> str | float:
    """What 2, 2.0 and ２, or True, TRUE and 1, have in common. A leading zero makes an identifier."""
    label = usual_width(label)
    if label.lower() in ("true", "false"):
        return float(label.lower() == "true")
    value = None if label[:1] == "0" and label[1:2].isdigit() else plain_float(label)
    if value is None or abs(value) < 2**53:
        return label if value is None else value
    return f"{value:.0f}" if "e+" in label else label
