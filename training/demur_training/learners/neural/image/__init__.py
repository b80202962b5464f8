"""Networks for images."""

from demur.base.errors import SettingsError
from demur.data import Dataset
from demur_training.data.options import TrainingOptions
from demur_training.learners.neural.architecture import NO_INT8, Architecture
from demur_training.learners.neural.image.backbones import FineTuned, Frozen
from demur_training.learners.neural.image.small_cnn import SMALL_CNN, SmallCnn


def image_architecture(
    dataset: Dataset, options: TrainingOptions, has_validation: bool
) -> Architecture:
    """Choose the network that the options ask for."""
    if options.int8 and (options.fine_tune or options.backbone == SMALL_CNN):
        raise SettingsError(NO_INT8)
    if options.drop or options.keep or options.category or options.number:
        raise SettingsError("--drop, --keep, --category and --number are for tables")
    if options.text or options.text_model:
        raise SettingsError("--text and --text-model are for tables")
    if options.backbone == SMALL_CNN:
        return SmallCnn(dataset, options.image_size)
    name = options.backbone
    if options.fine_tune:
        return FineTuned(name, dataset, options.image_size)
    return Frozen(
        name, dataset, options.image_size, knows_traffic=has_validation, int8=options.int8
    )
