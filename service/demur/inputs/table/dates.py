"""Read a date in the ways that people write one, without guessing which number is the day."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Literal

from dateutil import parser

from demur.inputs.table.cells import folded, is_missing_number

# What comes first in 01/02/03.
DateOrder = Literal["day", "month", "year"]
ORDERS: tuple[DateOrder, ...] = ("day", "month", "year")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS_A_DAY = 86_400
_LONGEST = 80
# In hours east. The American ones are as in RFC 822. IST is left out, as three countries use it.
_ZONES = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2}
_ZONES |= {"EEST": 3, "MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
_ZONES |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
# dateutil finds a date in almost anything, so it is shown only these forms.
_DATE = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun) [a-z]* ,? [ ])? (?P<day>
        \d{{4}} [-/.] \d\d? [-/.] \d\d? | (19|20) \d\d (-\d\d | \d{{4}})
      | (?P<first>\d\d?) (
            [-/.] \d\d? [-/.] \d{{4}} | (?P<short> /\d\d?/\d\d | (?<=\d\d) [-.] \d\d [-.] \d\d))
      | \d\d? (st|nd|rd|th|\.)? [-/ ] [a-z]{{3,9}} [-/., ]{{1,2}} (\d{{4}}|\d\d)
      | [a-z]{{3,9}} \.? [ ] \d\d? (st|nd|rd|th)? ,? [ ] \d{{4}}
    )(
        [T, ]{{1,2}} (?P<time> \d\d?:\d\d (:\d\d (\.\d{{1,9}})?)? ([ ]?[ap]m)?
        ([ ]? (Z | (?-i:{"|".join(_ZONES)}) | [+-]\d\d(:?\d\d)?))?)
    )?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d:\d\d)")
_EAST_ASIAN = str.maketrans("年月년월", "----", "日일")


class _FixedCentury(parser.parserinfo):
    """dateutil's own choice of century moves with the clock."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year >= 100 else 1950 + (year - 50) % 100


_PARSER = parser.parser(_FixedCentury())
_OFFSETS = {name: 3600 * hours for name, hours in _ZONES.items()}


def readings(text: str) -> dict[DateOrder, datetime]:
    """Return what the text means under each order that fits it. Empty if it is no date."""
    if _ISO.match(text):  # Far quicker than dateutil.
        with suppress(ValueError, OverflowError):
            return dict.fromkeys(ORDERS, _in_utc(datetime.fromisoformat(text)))
    form = _DATE.fullmatch(folded(text).translate(_EAST_ASIAN)) if len(text) <= _LONGEST else None
    if form:  # In two parts, since days and times of day each recur, and their pairs do not.
        with suppress(ValueError, OverflowError):
            days = _read(form["day"], form["first"], bool(form["short"]))
            return {order: day + _since_midnight(form["time"]) for order, day in days.items()}
    return {}


@lru_cache(maxsize=4096)
def _since_midnight(clock: str | None) -> timedelta:
    return _in_utc(_PARSER.parse(clock or "0:00", default=_EPOCH, tzinfos=_OFFSETS)) - _EPOCH


@lru_cache(maxsize=4096)
def _read(text: str, first: str | None, has_short_year: bool) -> dict[DateOrder, datetime]:
    found: dict[DateOrder, datetime] = {}
    for order in ORDERS if has_short_year or first is None else ORDERS[:2]:
        with suppress(ValueError, OverflowError):
            moment = _PARSER.parse(
                text,
                default=datetime(2000, 1, 1),
                dayfirst=bool(first) and order == "day",
                yearfirst=bool(first) and order == "year",
            )
            if first is None:
                return dict.fromkeys(ORDERS, _in_utc(moment))
            if getattr(moment, order) % 100 == int(first):  # It swaps an order that does not fit.
                found[order] = _in_utc(moment)
    return found


def as_days(value: object, order: DateOrder | None) -> float | None:
    """Return the days since 1970, or None for a missing value. Raise ValueError for the rest.

    A date that does not fit the `order` is taken if it can mean only one day.
    """
    if value is None or value != value or (isinstance(value, str) and is_missing_number(value)):
        return None
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return (_in_utc(moment) - _EPOCH).total_seconds() / _SECONDS_A_DAY
    text = as_text(value)
    found = readings(text)
    if order in found:
        return as_days(found[order], order)
    # Outside a column that shows it, only a date with dashes is thought to begin with its year.
    meanings = {moment for fits, moment in found.items() if fits != "year" or "-" in text[:3]}
    if len(meanings) != 1:
        unclear = "it is not clear which number is the day; " if found else ""
        raise ValueError(f"{unclear}expected a date such as 2024-12-31, or null for a missing one")
    return as_days(meanings.pop(), order)


def as_text(value: object) -> str:
    """A date such as 20240131 may come as a number."""
    if isinstance(value, int | float) and 0 < value < 10**8:
        return str(value).removesuffix(".0")
    return value if isinstance(value, str) else ""


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
