"""Name a model's outputs, from a file, the model or the data's labels, and check their order."""

import json
import logging
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import roc_auc_score

from demur.base.arrays import Floats, Indices
from demur.base.errors import DataError, SettingsError, listing
from demur.inputs.table.cells import as_category, is_number
from demur_training.learners.imported.preprocessing import Document, read_json

logger = logging.getLogger(__name__)

ASK = (
    "--classes (in Python, classes=) names the model's outputs in order: a text file with a label "
    "on each line, or a JSON list"
)
_PLACEHOLDER = re.compile(r"(LABEL_)?(\d+)")
_MIN_KAPPA = 0.1
_DOMINANT_SHARE = 0.8
_MIN_AUROC = 0.7
_SHOWN = 20


class ClassNames(NamedTuple):
    names: tuple[str, ...]
    is_assumed: bool  # Whether their order rests on custom alone.


def read_classes(source: str | os.PathLike[str] | Sequence[object]) -> list[object]:
    """Take a list of labels, or read one from a text or JSON file."""
    if isinstance(source, Mapping) and (names := _from_json(source)):
        return names
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, Iterable) or isinstance(source, Set):
            raise SettingsError("classes must be a path, or the labels in the outputs' order")
        return list(source)
    path = Path(source)
    if path.suffix.lower() == ".json":
        names = _from_json(read_json(path))
        if names is None:
            raise SettingsError(
                f"{path} must hold a list of labels, an object that pairs each with a number from "
                "0, or a config with id2label or label_names"
            )
        return names
    try:
        content = path.read_bytes()
        lines = content.decode(json.detect_encoding(content)).splitlines()
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text; save it as that") from error
    return [line for line in lines if line.strip()]


def named_in(config: Document | None) -> list[object] | None:
    """The classes that a timm or Hugging Face config lists."""
    return (_from_json(config.content) or None) if config else None


def name_classes(
    outputs: int, given: Sequence[object] | None, own: Sequence[object] | None, labels: set[str]
) -> ClassNames:
    """`labels` are the data's. Where one is a class by another name, the class takes it."""
    if given is not None:
        if len(given) != outputs:
            raise SettingsError(
                f"the model has {outputs:,} classes, but --classes lists {len(given):,}: "
                f"{listing(map(str, given), limit=4)}"
            )
        return ClassNames(_respell(given, labels), is_assumed=False)
    if own is not None and len(own) == outputs and not _are_placeholders(own):
        return ClassNames(_respell(own, labels), is_assumed=False)
    numbers = tuple(map(str, range(outputs)))
    if labels <= set(numbers):
        return ClassNames(numbers, is_assumed=own is None)
    if len(labels) == outputs:
        by_value = all(map(is_number, labels))
        names = tuple(sorted(labels, key=lambda label: (float(label) if by_value else 0, label)))
        logger.warning(
            "The model does not name its classes; taking them in sorted order, as ImageFolder and "
            "LabelEncoder number them, and checking that on the data: %s",
            listing(names),
        )
        return ClassNames(names, is_assumed=True)
    imagenet = _as_imagenet(outputs, labels)
    if imagenet:
        logger.info("The labels are ImageNet's, so the model's outputs are taken for its classes")
        return ClassNames(imagenet, is_assumed=True)
    raise DataError(
        f"the model has {outputs:,} classes without names, and the data has {len(labels):,} "
        f"labels; {ASK}"
    )


def _from_json(content: object) -> list[object] | None:
    if isinstance(content, list):
        return content if all(isinstance(name, str | int | float) for name in content) else None
    if not isinstance(content, Mapping):
        return None
    inner = content.get("id2label") or content.get("label_names")
    if inner:
        return _from_json(inner)
    numbers = list(map(str, range(len(content))))
    for pairs in (content.items(), ((number, name) for name, number in content.items())):
        by_number = {str(number): name for number, name in pairs}
        if by_number.keys() == set(numbers):
            return _from_json([by_number[number] for number in numbers])
    return None


def _are_placeholders(names: Sequence[object]) -> bool:
    found = (_PLACEHOLDER.fullmatch(str(name)) for name in names)
    return all(each and int(each[2]) == place for place, each in enumerate(found))


def _as_imagenet(outputs: int, labels: set[str]) -> tuple[str, ...] | None:
    from timm.data.imagenet_info import ImageNetInfo  # Here, as timm takes seconds to load.

    imagenet = ImageNetInfo()
    if outputs != imagenet.num_classes():
        return None
    descriptions = [imagenet.index_to_description(at, detailed=False) for at in range(outputs)]
    spellings = (_respell(names, labels) for names in (imagenet.label_names(), descriptions))
    return next((names for names in spellings if labels <= set(names)), None)


def _respell(classes: Sequence[object], labels: set[str]) -> tuple[str, ...]:
    """Let a folder "great_white_shark" name the class "great white shark, man-eater"."""
    names = [as_category(str(name)) or "" for name in classes]
    if "" in names:
        raise SettingsError(f"the class of output {names.index('')} has no name; {ASK}")
    meanings = defaultdict(set)
    for place, name in enumerate(names):
        for synonym in (name, *name.split(", ")):
            meanings[_loosen(synonym)].add(place)
    for label in sorted(labels - set(names)):
        places = meanings[_loosen(label)]
        # A mere difference of case is matched wherever labels are read.
        if len(places) == 1 and names[min(places)] not in labels:
            name = names[min(places)]
            names[min(places)] = name if name.casefold() == label.casefold() else label
    counts = Counter(names)
    repeated = [name for name in counts if counts[name] > 1 and name in labels]
    if repeated:
        raise SettingsError(f"several of the model's outputs are named {listing(repeated)}; {ASK}")
    return tuple(name if counts[name] == 1 else f"{name} ({at})" for at, name in enumerate(names))


def _loosen(name: str) -> str:
    return name.casefold().replace("_", " ")


def check_against_chance(scores: Floats, labels: Indices, classes: ClassNames, inputs: str) -> None:
    """Refuse a model that does little better than guessing, or better with its classes reordered.

    `scores` is (n, classes). `inputs` names what else may be wrong, for the message.
    """
    predicted, count = scores.argmax(axis=1), scores.shape[1]
    accuracy = float(np.mean(predicted == labels))
    order = _better_order(predicted, labels, count)
    advice = f"{_describe(order, labels, classes.names)}. {ASK}" if order is not None else ""
    if _is_near_chance(predicted, labels, count) and not _ranks_rare_classes(scores, labels):
        raise DataError(
            f"the model is right on {accuracy:.1%} of the data, and guessing would get "
            f"{_chance(predicted, labels, count):.1%}: "
            + (
                f"the class order is wrong, or else the preprocessing. It {advice}"
                if advice
                else f"the preprocessing or the class order is wrong. No other order fits, so "
                f"check {inputs}, and that the model is meant for this data"
            )
        )
    if advice and classes.is_assumed:
        raise DataError(f"the class order looks wrong: at {accuracy:.1%} right, the model {advice}")
    if advice:
        logger.warning(
            "Check the class order: at %.1f%% right, the model %s", 100 * accuracy, advice
        )


def _chance(predicted: Indices, labels: Indices, count: int) -> float:
    """The accuracy of the same predictions, dealt out at random."""
    return float(np.mean(np.bincount(predicted, minlength=count)[labels] / len(labels)))


def _is_near_chance(predicted: Indices, labels: Indices, count: int) -> bool:
    chance = _chance(predicted, labels, count)
    noise = 2 * math.sqrt(chance * (1 - chance) / len(labels))
    return bool(np.mean(predicted == labels) - chance <= max(_MIN_KAPPA * (1 - chance), noise))


def _ranks_rare_classes(scores: Floats, labels: Indices) -> bool:
    """A sound model of rare events may hardly ever predict one, but it does score them higher."""
    usual = np.bincount(labels).argmax()
    is_usual = labels == usual
    if not _DOMINANT_SHARE <= is_usual.mean() < 1 or np.mean(scores.argmax(axis=1) == usual) < 0.5:
        return False
    lead = scores[:, usual] - np.delete(scores, usual, axis=1).max(axis=1)
    return bool(roc_auc_score(is_usual, lead) >= _MIN_AUROC)


def _better_order(predicted: Indices, labels: Indices, count: int) -> Indices | None:
    """Return the class that each output fits, if that holds up on cases it was not chosen on."""
    half = np.arange(len(labels)) % 2 == 0
    reordered = np.where(
        half,
        _best_order(predicted[~half], labels[~half], count)[predicted],
        _best_order(predicted[half], labels[half], count)[predicted],
    )
    gains = (reordered == labels).astype(int) - (predicted == labels)
    is_clear = gains.sum() > 3 * math.sqrt(np.count_nonzero(gains))
    if not is_clear or _is_near_chance(reordered, labels, count):
        return None
    return _best_order(predicted, labels, count)


def _best_order(predicted: Indices, labels: Indices, count: int) -> Indices:
    together = np.eye(count) / 2  # Without evidence, an output keeps its class.
    np.add.at(together, (predicted, labels), 1)
    return np.asarray(linear_sum_assignment(together, maximize=True)[1], np.int64)


def _describe(order: Indices, labels: Indices, names: Sequence[str]) -> str:
    if len(names) <= _SHOWN:
        fitting = json.dumps([names[at] for at in order], ensure_ascii=False)
        return f"does far better with its classes in the order {fitting}"
    moved = [(at, own) for at, own in enumerate(order.tolist()) if at != own and own in labels]
    pairs = ", ".join(f"output {at} as {names[own]!r}" for at, own in moved[:_SHOWN])
    return f"does far better with {pairs}{' and so on' if len(moved) > _SHOWN else ''}"
