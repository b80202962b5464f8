"""Text as a person sees it, whatever markup and form of Unicode it came in, and its words."""

import html
import re
from collections.abc import Iterator, Mapping

import regex
from lxml import etree
from lxml.html import defs

from demur.inputs.table.cells import composed

_LONGEST = 1_000_000  # Styles and pictures may come before a message's first word.
_BREAKS = defs.block_tags - {"del", "ins"} | {"br", "section", "article", "header", "footer"}
_UNSEEN = ("head", "style", "script")
# A message may well name a tag, so it takes one that is closed, leads, or never has an end.
_MARKUP = re.compile(
    rf"</({'|'.join(defs.tags - {'script', 'title'} | {'main'})})>|^<(p|div|html|!doctype)\b"
    r"|<[bh]r( [^<>]*|/)?>|<img [^<>=]*=[^<>]*>",
    re.IGNORECASE,
)
_ENTITY = re.compile(r"&(#\d{1,7}|#x[\da-f]{1,6}|[a-z]{2,8}\d{0,2});", re.IGNORECASE)
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
# Scripts without spaces have no dictionary here, so a character or a few syllables must do.
_WORD = regex.compile(
    r"([\p{Han}\p{Hiragana}]|(?:(?=\p{Line_Break=SA})\X){1,3}"
    r"|[\w--[\p{Han}\p{Hiragana}\p{Line_Break=SA}]]+)",
    regex.VERSION1,
)


def writable(text: str) -> str:
    """Without what UTF-8, a database or a CSV file cannot hold."""
    return _UNWRITABLE.sub("\ufffd", text)


def visible(text: str, *, entities: bool) -> str:
    """With `entities`, one such as &amp; is read even in text that has no tags."""
    text = writable(text[:_LONGEST].replace("\0", " ")).strip()
    if _MARKUP.search(text):
        parser = etree.HTMLParser(target=_Lines(), encoding="utf-8")  # type: ignore[arg-type]
        text = str(etree.fromstring(text.encode(), parser))
    elif entities:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return composed(text)


class _Lines:
    """A target for lxml's parser. To build a tree takes quadratic time on some markup."""

    def __init__(self) -> None:
        self._lines: list[list[str]] = [[]]
        self._hidden_depth = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        style = attributes.get("style", "").replace(" ", "").lower()
        is_hidden = tag in _UNSEEN or "hidden" in attributes or "display:none" in style
        if self._hidden_depth or is_hidden:
            self._hidden_depth += 1
        elif tag in _BREAKS:
            self._lines.append([])

    def end(self, tag: str) -> None:
        if self._hidden_depth:
            self._hidden_depth -= 1
        elif tag in _BREAKS:
            self._lines.append([])

    def data(self, text: str) -> None:
        if not self._hidden_depth:
            self._lines[-1].append(text)

    def close(self) -> str:
        return "\n".join(filter(None, (" ".join("".join(line).split()) for line in self._lines)))


def without_each_word(text: str, most: int) -> Iterator[tuple[str, str]]:
    """Yield each of the first distinct words, with the text that lacks it throughout."""
    pieces = _WORD.split(text)
    for word in list(dict.fromkeys(pieces[1::2]))[:most]:
        yield word, "".join(piece for piece in pieces if piece != word)
