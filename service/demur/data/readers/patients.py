"""Group DICOM files by their patient, so that no patient is on both sides of a split."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from demur.base.errors import DataError
from demur.data.dataset import Dataset
from demur.inputs.image.dicom import patient_id

logger = logging.getLogger(__name__)


def is_patient_id(name: str) -> bool:
    return re.sub(r"[ _-]", "", name).casefold() == "patientid"


def by_patient(dataset: Dataset, name: str) -> Dataset:
    """For a user who asked for it. Raises DataError if no file names its patient."""
    groups = _patients(dataset)
    if not any(groups):
        raise DataError(
            f"no image of {dataset.path} is a DICOM file with a PatientID; list the images in a "
            f"CSV of path,label,{name}"
        )
    return replace(dataset, group=name, groups=groups)


def by_patient_if_known(dataset: Dataset) -> Dataset:
    """The default. Data that has groups already, or no DICOM files, is returned as it is."""
    groups = [] if dataset.group else _patients(dataset)
    patients = set(filter(None, groups))
    if len(patients) == 1:  # As anonymisers write it.
        logger.warning(
            "All DICOM files of %s have the same PatientID, so they count as unrelated. If a "
            "patient has several, list them in a CSV of path,label,patient and pass --group.",
            dataset.path,
        )
    if len(patients) < 2:
        return dataset
    logger.info("Keeping the DICOM files of each of %d patients together", len(patients))
    return replace(dataset, group="PatientID", groups=groups)


def _patients(dataset: Dataset) -> list[str | None]:
    """Empty unless the inputs are files."""
    if not isinstance(dataset.inputs, list):
        return []
    return [patient_id(each) if isinstance(each, Path) else None for each in dataset.inputs]
