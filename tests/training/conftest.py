import pytest

import demur_training
from demur_training import pipeline
from synthetic import loans, write_csv


@pytest.fixture(scope="session")
def loans_csv(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("loans") / "loans.csv", loans(1500, seed=1))


@pytest.fixture(scope="session")
def trained(loans_csv):
    """A table bundle, with the torch modules that were exported into it."""
    modules, export = [], pipeline.export_graphs

    def spy(classifier, scorer, example):
        modules.extend([classifier, scorer])
        return export(classifier, scorer, example)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "export_graphs", spy)
        out = loans_csv.with_name("bundle")
        return demur_training.train(loans_csv, out, target="outcome", epochs=12), *modules
