"""Networks for tables, with or without text."""

from demur.base.errors import SettingsError
from demur.data import Dataset
from demur.inputs import TableSchema
from demur_training.data.options import TrainingOptions
from demur_training.learners.neural.architecture import NO_INT8, Architecture
from demur_training.learners.neural.table.network import TableNetwork
from demur_training.learners.neural.table.text_network import TextNetwork


def table_architecture(
    schema: TableSchema, dataset: Dataset, options: TrainingOptions
) -> Architecture:
    """Choose the network that reads these columns."""
    if schema.text:
        return TextNetwork(schema, dataset, options)
    if options.int8:
        raise SettingsError(NO_INT8)
    if options.fine_tune or options.text_model:
        raise SettingsError("--fine-tune is for images or text, and --text-model for text")
    return TableNetwork(schema)
