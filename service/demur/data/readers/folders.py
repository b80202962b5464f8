"""Read a folder of images or of text files, in which each subfolder is a class."""

import logging
import os
import re
from pathlib import Path

from demur.base.errors import DataError, listing
from demur.data.dataset import Dataset, Part
from demur.data.readers.grids import decode, is_parquet
from demur.inputs import ImageSchema, TableSchema
from demur.inputs.image.decoding import SUFFIXES, is_image_file
from demur.inputs.table.cells import Cell, as_category

logger = logging.getLogger(__name__)

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train)|(?P<test>test)|val|valid|validation|dev|eval|holdout)"
    r"(?:ing)?(?:set|data|dataset|images|imgs|dir)?s?(?![a-z])",
    re.IGNORECASE,
)
_MOST_SPLITS = 5  # More folders than this are classes, though one be trains and one test tubes.


def read_folder(root: Path, part: Part | None, text_column: str = "text") -> Dataset:
    """List the images by path, or failing them read the texts, as rows of one column.

    With no `part`, a folder that is already split is read whole.
    """
    if part and (splits := find_splits(root)):
        [root] = choose_part(root, splits, part)
    files = sorted(_walk(root, ancestors=frozenset()), key=str)
    shown = [path for path in files if not any(map(_is_hidden, path.relative_to(root).parts))]
    images = list(filter(is_image_file, shown))
    cases = images or [path for path in shown if path.suffix.lower() == ".txt"]
    if skipped := sorted(set(files) - set(cases)):
        names = listing((str(path.relative_to(root)) for path in skipped), limit=5)
        logger.warning("Skipped %d hidden or non-image files: %s", len(skipped), names)
    if not cases:
        raise DataError(
            f"{root} holds no image file ({', '.join(SUFFIXES)}) and no .txt file. For a table, "
            "name its file"
        )
    folders = [path.relative_to(root).parts[:-1] for path in cases]
    like_splits = sorted({f[0] for f in folders if f and _SPLIT_WORD.fullmatch(f[0])})
    if part and like_splits:
        logger.warning(
            "%s: reading %s as a class; if it is a split of the data, move it out",
            root,
            listing(like_splits),
        )
    ids = [_printable(str(path)) for path in cases]
    labels = [as_category(_printable(parts[0])) if parts else None for parts in folders]
    if images:
        return Dataset(root, ImageSchema, ids, images, labels)
    try:
        texts: list[Cell] = [decode(path, path.read_bytes()).strip() for path in cases]
    except OSError as error:
        raise DataError(f"cannot read {error.filename}: {error.strerror}") from error
    rows = [{text_column: text} for text in texts]
    return Dataset(root, TableSchema, ids, rows, labels, "label", columns={text_column: texts})


def find_splits(root: Path) -> dict[Path, str | None]:
    """Map each subfolder or Parquet file of a split to "train", "test" or None for others."""
    if is_parquet(root):
        names = {path: str(path.relative_to(root)) for path in sorted(root.rglob("*.parquet"))}
        words = {path: _SPLIT_WORD.search(name) for path, name in names.items() if "=" not in name}
        splits = {path: word.lastgroup for path, word in words.items() if word}
        # Beside a training part there may be others of any name, such as `unsupervised`.
        is_split = "train" in splits.values() or len(splits) == len(names)
        return dict.fromkeys(names) | splits if is_split else {}
    folders = [path for path in _entries(root) if path.is_dir() and not _is_hidden(path.name)]
    splits = {path: m.lastgroup for path in folders if (m := _SPLIT_WORD.search(path.name))}
    # Names alone settle it for a train and its counterpart. Otherwise the layout must agree.
    is_pair = len({part == "train" for part in splits.values()}) == 2
    if not splits or len(folders) > _MOST_SPLITS or not (is_pair or _hold_same_classes(folders)):
        return {}
    return splits


def choose_part(root: Path, splits: dict[Path, str | None], part: Part) -> list[Path]:
    """Return one folder, or any number of files."""
    wanted = [path for path in splits if splits[path] == part]
    if not wanted or sum(path.is_dir() for path in wanted) > 1:
        names = listing(path.name for path in splits)
        raise DataError(f"{root} holds the splits {names}, not classes; name one of them")
    logger.warning("%s is already split; reading %s", root, ", ".join(map(str, wanted[:3])))
    return wanted


def _hold_same_classes(folders: list[Path]) -> bool:
    classes = [{entry.name for entry in _entries(folder) if entry.is_dir()} for folder in folders]
    return len(set.intersection(*classes)) > 1


def _walk(folder: Path, ancestors: frozenset[Path]) -> list[Path]:
    """List files through symbolic links, but not round a loop of them."""
    real = folder.resolve()
    if real in ancestors:
        return []
    return [
        file
        for entry in _entries(folder)
        for file in (_walk(entry, ancestors | {real}) if entry.is_dir() else [entry])
    ]


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        raise DataError(f"cannot read {folder}: {error.strerror}") from error


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "DICOMDIR")


def _printable(name: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, which JSON cannot carry."""
    return os.fsencode(name).decode(errors="backslashreplace")
