import numpy as np
import pandas as pd
import pytest

from demur_training.data.options import Options
from demur_training.export.graph import Session
from demur_training.learners.imported.model import convert, read_arguments
from synthetic import loans, write_shapes


def _frame(count, seed):
    """Loans, with what trips converters: a missing category, a "?", booleans and long numbers."""
    frame, random = pd.DataFrame(loans(count, seed)), np.random.default_rng(seed)
    frame["job"] = frame["job"].map({"clerk": " clerk", "nurse": "nurse", "NA": "?"})
    frame["owns home"] = (frame["outcome"] == "repaid") ^ (random.random(count) < 0.3)
    frame["stamp"] = 1.7e9 + random.integers(20, size=count) + 5 * (frame["outcome"] == "late")
    frame["rooms"] = random.integers(1, 5, count)
    return frame


@pytest.fixture(scope="session")
def past():
    """What the models are trained on."""
    return _frame(600, seed=1)


@pytest.fixture(scope="session")
def recent():
    return _frame(500, seed=2)


@pytest.fixture(scope="session")
def recent_csv(recent, tmp_path_factory):
    path = tmp_path_factory.mktemp("recent") / "recent.csv"
    recent.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def as_rows():
    """Turn a frame into what a client would send."""
    return lambda frame: frame.astype(object).where(frame.notna(), None).to_dict("records")


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("pictures") / "shapes", 60, seed=3)


@pytest.fixture(scope="session")
def converted():
    """Convert a model without fitting anything. Gives it, and a function that scores inputs."""

    def make(model, data, preprocess=None, classes=None, **options):
        given = read_arguments(data, Options(**options), preprocess=preprocess, classes=classes)
        result = convert(model, given)
        session = Session(result.graph)

        def run(inputs):
            tensors = np.array([result.schema.encode(each).tensor for each in inputs])
            return session({"input": tensors}) | {"tensors": tensors}

        return result, run

    return make
