"""Streams of scored cases, on which the guard is tried. Each model is fitted once, and cached."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory  # type: ignore[import-untyped]
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from demur import Policy
from demur.base.arrays import Floats, Indices
from demur.selection.scores import Outcomes, Scores


@dataclass(frozen=True)
class Scored:
    logits: Floats  # (n, classes)
    label: Indices  # (n,), and -1 for a class that the model lacks

    def __getitem__(self, which: Indices | slice) -> "Scored":
        return Scored(self.logits[which], self.label[which])

    def __add__(self, later: "Scored") -> "Scored":
        return Scored(np.vstack([self.logits, later.logits]), np.append(self.label, later.label))

    def __len__(self) -> int:
        return len(self.label)

    def shuffled(self, random: np.random.Generator) -> "Scored":
        return self[random.permutation(len(self))]

    def tempered(self, by: "Scored") -> "Scored":
        """With the temperature that suits those cases."""

        def loss(scale: float) -> float:
            return -float(log_softmax(by.logits * scale, 1)[np.arange(len(by)), by.label].mean())

        return replace(self, logits=self.logits * minimize_scalar(loss, bounds=(0.01, 50)).x)

    def outcomes(self) -> Outcomes:
        probabilities, absent = softmax(self.logits, axis=1), np.full(len(self), np.nan)
        confidence = probabilities.max(axis=1)
        return Scores(
            predicted=self.logits.argmax(axis=1),
            u_score=1 - confidence,
            confidence=confidence,
            mc_variance=absent,
            instance_weight=absent,
            unfamiliar=np.zeros(len(self), np.bool_),
            probabilities=probabilities,
        ).labelled(self.label)


Parts = tuple[Scored, Scored]  # Cases like the training data, and those that come later.
Draw = Callable[[np.random.Generator], Parts]  # Calibration cases, and traffic.


@dataclass(frozen=True)
class Stream:
    name: str
    policy: Policy
    draw: Draw


def boosted(features: pd.DataFrame, label: Indices, training: int, known: int) -> Parts:
    """Fit on `training` of the first `known` rows. Return the rest of those, and the others."""
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    order = np.random.default_rng(0).permutation(known)
    model = HistGradientBoostingClassifier(learning_rate=0.05, early_stopping=True, random_state=0)
    model.fit(features.iloc[order[:training]], label[order[:training]])
    scored = Scored(np.log(model.predict_proba(features) + 1e-12), label)
    scored = scored.tempered(scored[order[training:]])
    return scored[order[training:]], scored[known:]


def table(path: Path, training: int, known: int | None = None, by: str | None = None) -> Parts:
    """The last column is the label. The rows come in the file's order, or sorted `by` a column."""
    rows = pd.read_csv(path).drop(columns=["day", "month"], errors="ignore")
    if by:
        rows = rows.sort_values(by, kind="stable")
    label = pd.factorize(rows.iloc[:, -1], sort=True)[0]
    return boosted(rows.iloc[:, :-1], label, training, known or len(rows))


def overfitted(path: Path) -> Parts:
    """A model's own training rows, and rows that it has not seen."""
    rows = pd.read_csv(path)
    features, label = rows.iloc[:, :-1], pd.factorize(rows.iloc[:, -1], sort=True)[0]
    model = HistGradientBoostingClassifier(max_iter=150, early_stopping=False, random_state=0)
    model.fit(features[:3000], label[:3000])
    scored = Scored(np.log(model.predict_proba(features) + 1e-12), label)
    return scored[:3000], scored[3000:]


def vowels(path: Path) -> Parts:
    """Tell vowels from other letters. U is seen only later."""
    rows = pd.read_csv(path).sort_values("letter", key=lambda letter: letter == "U", kind="stable")
    label = np.where(rows["letter"].isin(list("AEIOU")), 1, 0)
    return boosted(rows.drop(columns="letter"), label, 5000, int((rows["letter"] != "U").sum()))


def messages(folder: Path, new_intents: int) -> Parts:
    """Messages of the intents that the model knows, and of some that it does not."""
    rows = pd.concat(pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
    rows = rows.sample(frac=1, random_state=0)
    label = np.maximum(pd.factorize(rows["label"])[0] - new_intents, -1)
    known = np.flatnonzero(label >= 0)
    model = make_pipeline(TfidfVectorizer(sublinear_tf=True), RidgeClassifier())
    model.fit(rows["text"].iloc[known[:5000]], label[known[:5000]])
    scored = Scored(model.decision_function(rows["text"]), label)
    scored = scored.tempered(scored[known[5000:]])
    return scored[known[5000:]], scored[np.flatnonzero(label < 0)]


def pictures(folder: Path, backbone: str) -> Parts:
    """Photos and paintings, by a probe that has seen 500 photos."""
    import timm
    import torch
    from PIL import Image
    from timm.data.config import resolve_data_config
    from timm.data.transforms_factory import create_transform

    files = [*sorted(folder.glob("photo/*/*")), *sorted(folder.glob("art_painting/*/*"))]
    sizing: dict[str, Any] = {"img_size": 126} if "vit" in backbone else {}
    network = timm.create_model(backbone, pretrained=True, num_classes=0, **sizing).eval()
    config = resolve_data_config({"input_size": (3, 126, 126)}, model=network)
    prepare = create_transform(**config)
    with torch.inference_mode():
        images = torch.stack([prepare(Image.open(file).convert("RGB")) for file in files])
        features = torch.cat([network(batch) for batch in images.split(32)]).numpy()
    label = pd.factorize(np.array([file.parent.name for file in files]), sort=True)[0]
    photos = np.random.default_rng(0).permutation(len(list(folder.glob("photo/*/*"))))
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=300))
    model.fit(features[photos[:500]], label[photos[:500]])
    scored = Scored(model.decision_function(features).astype(np.float64), label)
    scored = scored.tempered(scored[photos[500:]])
    return scored[photos[500:]], scored[len(photos) :]


def steady(parts: Parts, cases: int = 3000) -> Draw:
    def draw(random: np.random.Generator) -> Parts:
        known = parts[0].shuffled(random)
        return known[:cases], known[cases:]

    return draw


def in_order(parts: Parts, cases: int = 3000) -> Draw:
    return lambda random: (parts[0].shuffled(random)[:cases], parts[1])


def turned(parts: Parts) -> Draw:
    """Steady, but for the middle third, where 15% of the labels change to the other class."""

    def draw(random: np.random.Generator) -> Parts:
        calibration, traffic = steady(parts)(random)
        is_middle = np.arange(len(traffic)) * 3 // len(traffic) == 1
        is_turned = is_middle & (random.random(len(traffic)) < 0.15)
        return calibration, replace(traffic, label=traffic.label ^ is_turned)

    return draw


def replaced(parts: Parts, cases: int) -> Draw:
    """The later cases take the place of the known ones."""

    def draw(random: np.random.Generator) -> Parts:
        calibration, traffic = steady(parts, cases)(random)
        return calibration, traffic + parts[1].shuffled(random)

    return draw


def joined(parts: Parts, cases: int = 2000) -> Draw:
    """The later cases join the known ones, after a third of those."""

    def draw(random: np.random.Generator) -> Parts:
        calibration, traffic = steady(parts, cases)(random)
        third = len(traffic) // 3
        return calibration, traffic[:third] + (traffic[third:] + parts[1]).shuffled(random)

    return draw


def _error(limit: float) -> Policy:
    return Policy(max_error=limit, bound="sequence")


def _miss(limit: float, label: str = "1") -> Policy:
    return Policy(max_miss={label: limit})


def streams(data: Path, cache: Path) -> dict[str, list[Stream]]:
    """The guard's constants were chosen without the streams that are `held out`."""
    once, tables = Memory(cache, verbose=0).cache, data / "tables"
    bank = once(table)(tables / "bank_full.csv", 11_000, 15_000)
    bank_shuffled = once(table)(tables / "bank_full.csv", 12_000)
    weather = once(table)(tables / "weather.csv", 3000, 5000)
    income = once(table)(tables / "Adult_Income.csv", 8000)
    credit = once(table)(tables / "credit-train.csv", 4000)
    intents = once(messages)(data / "text/clinc150", 10)
    paintings = once(pictures)(data / "pacs", "vit_small_patch14_dinov2.lvd142m")
    letters = once(vowels)(tables / "letterdata.csv")
    by_age = once(table)(tables / "Adult_Income.csv", 6000, 9000, by="Age")
    by_limit = once(table)(tables / "credit-train.csv", 3000, 5000, by="PAY_1")
    banking = once(messages)(data / "text/banking77", 5)
    resnet = once(pictures)(data / "pacs", "resnet18.a1_in1k")
    return {
        "drifting": [
            Stream("bank, in order", _error(0.03), in_order(bank)),
            Stream("bank, labels turned", _error(0.03), turned(bank_shuffled)),
            Stream("weather", _error(0.1), in_order(weather, 1500)),
            Stream("photos, then paintings", _error(0.02), replaced(paintings, 600)),
            Stream("clinc150, new intents", _error(0.03), joined(intents)),
            Stream("bank, in order: misses", _miss(0.1), in_order(bank)),
            Stream("vowels, a new one: misses", _miss(0.05), joined(letters)),
        ],
        "steady": [
            Stream("bank, shuffled", _error(0.03), steady(bank_shuffled)),
            Stream("bank, shuffled: misses", _miss(0.1), steady(bank_shuffled)),
            Stream("clinc150", _error(0.03), steady(intents, 1000)),
            Stream("credit", _error(0.12), steady(credit, 1000)),
            Stream("income, held out", _error(0.05), steady(income)),
            Stream("vowels, held out: misses", _miss(0.05), steady(letters)),
        ],
        "held out": [
            Stream("income, by age", _error(0.03), in_order(by_age, 2000)),
            Stream("income, by age: misses", _miss(0.1), in_order(by_age, 2000)),
            Stream("income, labels turned", _error(0.05), turned(income)),
            Stream("credit, by arrears", _error(0.15), in_order(by_limit, 1500)),
            Stream("banking77, new intents", _error(0.05), joined(banking, 1500)),
            Stream("paintings, by ResNet-18", _error(0.05), replaced(resnet, 600)),
        ],
        "overfitted": [
            Stream("credit", _error(0.02), in_order(once(overfitted)(tables / "credit-train.csv")))
        ],
    }
