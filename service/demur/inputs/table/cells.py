"""What one value of a table means, whether it came from a file, JSON or Python."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Collection
from datetime import date
from decimal import Decimal
from numbers import Real

import numpy as np

# Of a file: text, or a number that the file stores as one, and that is never read as text again.
Cell = str | int | float

_MISSING = frozenset({"", "?", "NaN", "nan"})
# Among categories these are ordinary values: NA is Namibia, and None is an answer.
_MISSING_NUMBER = _MISSING | {"na", "n/a", "null", "none", "nat", "\\n", "-", "."}
_MISSING_NUMBER |= {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
# No two parts may match the same digit, or a long near miss takes quadratic time.
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_WHOLE_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d*))\.0+", re.ASCII)
# Combining marks are among these characters. No language has nearly so many in a row.
_PILE_OF_MARKS = re.compile(r"(?:^|[\w\s\x00-\x7f])[^\w\s\x00-\x7f]{256}")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad\u200e\u200f"))
_LONGEST_FOLDED = 500  # NFKC can make text 18 times as long.
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on", "1", "wahr", "vrai"), True)
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "off", "0", "falsch", "faux"), False)


def as_category(value: object) -> str | None:
    """Return one spelling for a category or label: 1, 1.0 and "1.0" agree, and "007" stays."""
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if not isinstance(value, str | Real | Decimal):
        raise ValueError(f"expected a string, not a {type(value).__name__}")
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        raise ValueError("expected a string, or null for a missing value")
    text = composed(str(value).strip())
    whole = _WHOLE_DECIMAL.fullmatch(text)
    if whole:
        return whole[1]
    return None if text in _MISSING else text


def pseudonym(value: object) -> str | None:
    """Equal for equal ids, without showing them. A pseudonym is its own."""
    plain = plain_value(value)
    text = None if plain is None else as_category(str(plain))
    if text is None or re.fullmatch(r"g-[0-9a-f]{16}", text):
        return text
    return f"g-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}"


def as_truth(text: str) -> bool | None:
    """Return what a usual spelling of a boolean means, or None for other text."""
    return _TRUTHS.get(folded(text).casefold())


def folded(text: str) -> str:
    """Without the differences that a reader does not see, such as kinds of spaces and widths."""
    if not text.isascii() and len(text) <= _LONGEST_FOLDED:
        text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE)
    return " ".join(text.split())


def name_key(name: str) -> str:
    """Reduce a column's name to what identifies it, whatever its case or padding."""
    return folded(composed(name)).casefold()


def is_missing_number(text: str) -> bool:
    return text.strip().casefold() in _MISSING_NUMBER


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text.replace("\N{MINUS SIGN}", "-")) is not None


def composed(text: str) -> str:
    """Unicode's NFC, except for a pile of marks, which Python sorts in quadratic time."""
    if text.isascii() or _PILE_OF_MARKS.search(text):
        return text
    return unicodedata.normalize("NFC", text)


def plain_value(value: object) -> object:
    """A cell as NumPy or pandas gives it, in JSON's types. The service judges what is left."""
    if type(value) in (str, int):
        return value
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif isinstance(value, np.floating):
        value = float(str(value))  # `item` would respell a float32's 0.1 as 0.10000000149.
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Collection) and not isinstance(value, str):
        return []  # Refused by name, unless the model ignores its column.
    if _is_missing(value):
        return None
    if isinstance(value, date):
        return value.isoformat()
    return value if isinstance(value, str | int | float) else str(value)


def _is_missing(value: object) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas's NA is neither equal nor unequal to itself.
        return True
