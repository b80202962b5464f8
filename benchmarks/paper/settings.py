"""The data of each table. Paths are relative to the data folder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    """Images, as `demur train` takes them: class folders, `path,label` lists or an archive."""

    name: str
    train: str
    test: str
    validation: str | None = None
    unlabeled: str | None = None
    true_labels: str | None = None  # The training images again, with the right labels.
    votes: str | None = None  # For the test images: `path`, and a column of votes for each class.
    flip_rate: float = 0.0  # Corrupt the training labels, but keep some clean for validation.
    target_labels: int = 0  # Give up half of the test data for validation and unlabelled data.


SELECTIVE = (
    Setting("cifar100", "cifar100/train", "cifar100/test"),
    Setting("flowers", "flowers/train", "flowers/test"),
    Setting("pneumonia", "pneumonia.npz", "pneumonia.npz"),
)
NOISE = (
    Setting(
        "cifar10n",
        "cifar10/train-noisy.csv",
        "cifar10/test",
        validation="cifar10/validation-clean.csv",
        true_labels="cifar10/train-clean.csv",
        votes="cifar10/test-human-votes.csv",
    ),
    Setting("cifar100-flipped", "cifar100/train", "cifar100/test", flip_rate=0.4),
)
SHIFT = (Setting("pacs", "pacs/photo", "pacs/art_painting", target_labels=200),)
