"""Read a number as people write one, without guessing whether 1.234 is over a thousand."""

import re
from typing import Literal, NamedTuple

from demur.inputs.table.cells import folded, is_number

DecimalMark = Literal[".", ","]
MARKS: tuple[DecimalMark, ...] = (".", ",")

LONGEST_NUMBER = 80
_CURRENCY = r"[A-Z]{0,2}[$\u00a2-\u00a5\u20a0-\u20c0]|USD|EUR|GBP|JPY|CHF|CAD|AUD|INR|CNY|kr"
# Accountants write -120 as (120) or 120-, and a unit may stand on either side.
_AMOUNT = re.compile(
    rf"""(?P<before>[-+(]?) \s? (?P<prefix>{_CURRENCY})? \s? (?P<inside>[-(]?) \s?
    (?P<digits>[\d.,][\d.,'\ ]*? (?:[eE][+-]?\d+)?) \s?
    (?P<closing>[-)]?) \s? (?P<suffix>{_CURRENCY}|%)? (?P<after>[-)]?)""",
    re.VERBOSE | re.ASCII,
)
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_GROUPING: dict[DecimalMark, str] = {".": ", '", ",": ". '"}
# In groups of three or, as in India, of two and then three.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{grouping}])(\d{{3}}\2)*\d{{3}}|[1-9]\d?(,\d\d)+,\d{{3}})"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, grouping in _GROUPING.items()
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", grouping) for mark, grouping in _GROUPING.items()}
_TO_ASCII = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


class Amount(NamedTuple):
    by_mark: dict[DecimalMark, float]  # Its value under each decimal mark that fits it.
    unit: str | None = None

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.by_mark.values())) > 1


def read_amount(text: str) -> Amount | None:
    """Return what the text can mean, or None if it is no number."""
    # Folding would make digits of the powers in m² and m³.
    if len(text) > LONGEST_NUMBER or "²" in text or "³" in text:
        return None
    form = _AMOUNT.fullmatch(folded(text).translate(_TO_ASCII))
    if form is None or (form["prefix"] and form["suffix"]):
        return None
    sign = _SIGNS.get("".join(form.group("before", "inside", "closing", "after")))
    plain = {
        mark: form["digits"].translate(_TO_PLAIN[mark])
        for mark in MARKS
        if _DIGITS[mark].fullmatch(form["digits"])
    }
    by_mark = {mark: sign * float(each) for mark, each in plain.items() if sign and is_number(each)}
    return Amount(by_mark, form["prefix"] or form["suffix"]) if by_mark else None
