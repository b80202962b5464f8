"""The rows of the tables: a method, and the data that it is given."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from benchmarks.paper.settings import Setting
from demur_training.learners.neural.methods import METHODS, Method, Step
from demur_training.learners.neural.methods.revar import Revar


class Pooled(Method):
    """The plain use of validation data: more rows to train on."""

    trains_on_validation = True


class PublishedRevar(Revar):
    """The weights alone: validation data only steers g(x), and no label is doubted."""

    trains_on_validation = False


class Unweighted(Revar):
    """All that ReVaR does with trusted data, but g(x) never learns."""

    def loss(self, step: Step) -> Tensor:
        return self.label_model.weighted_loss(step.batch, self.weights(step.batch).detach())


VARIANTS = METHODS | {"published": PublishedRevar, "pooled": Pooled, "unweighted": Unweighted}


@dataclass(frozen=True)
class Entry:
    title: str
    method: str
    validation: bool = False
    labels: Literal["given", "true", "validation"] = "given"  # What it trains on.
    one_fit: bool = False  # On four fifths of the pool, where `demur train` might fit again.

    @property
    def key(self) -> str:
        validation = "-v" if self.validation else ""
        once = "-once" if self.one_fit else ""
        return f"{self.method}-{self.labels}{validation}{once}"

    @property
    def method_type(self) -> type[Method]:
        return VARIANTS[self.method]

    def suits(self, setting: Setting) -> bool:
        """Whether the setting has all the data that this entry is given."""
        has_validation = setting.validation or setting.flip_rate or setting.target_labels
        return bool(
            (has_validation or not self.validation)
            and (setting.unlabeled or setting.target_labels or not self.method_type.needs_unlabeled)
            and (setting.true_labels or setting.flip_rate or self.labels != "true")
        )


def _once(*methods: str) -> tuple[Entry, ...]:
    return tuple(Entry(f"`{method}`", method, one_fit=True) for method in methods)


def _validated(*methods: str) -> tuple[Entry, ...]:
    return tuple(Entry(f"`{method}`", method, validation=True) for method in methods)


_PUBLISHED = Entry("ReVaR's weights alone", "published", True)
_POOLED = Entry("`erm`, also trained on the validation rows", "pooled", True)
_UNWEIGHTED = Entry("`revar` without its weights", "unweighted", validation=True)

SELECTIVE = _once("erm", "gamblers", "selectivenet", "sat", "vr", "mbr", "revar")
CALIBRATION = _once("erm", "mmce", "brier", "flsd53", "adafocal", "vr", "mbr", "revar")
NOISE = (
    Entry("`erm` on the true labels", "erm", validation=True, labels="true"),
    Entry("`revar`, no validation data", "revar"),
    *_validated("erm", "mwn", "l2r", "fsr"),
    _PUBLISHED,
    _POOLED,
    *_validated("revar"),
)
SHIFT = (
    *(Entry(f"`{name}`, no target data", name, one_fit=True) for name in ("erm", "sat", "revar")),
    Entry("`revar-pv`, unlabelled target data only", "revar-pv", one_fit=True),
    Entry("`erm`, trained on the validation rows alone", "erm", True, labels="validation"),
    *_validated("erm", "mwn", "l2r"),
    _PUBLISHED,
    _POOLED,
    _UNWEIGHTED,
    *_validated("ibr", "revar", "revar-pv"),
)
