"""The CPU time of a row in `demur predict` and `predict_frame`, beside that of the bare graphs."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks.printing import print_table
from demur import Predictor
from demur.cli.predict import predict
from demur.data import read_for_model
from demur.data.encoding import encode_dataset

_ROWS = 100_000
_ROUNDS = 3


def microseconds(job: Callable[[], object]) -> float:
    """For each row, in the quickest of a few rounds."""
    times = []
    for _ in range(_ROUNDS):
        started = time.process_time()
        job()
        times.append(time.process_time() - started)
    return 1e6 * min(times) / _ROWS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("table", type=Path)
    options = parser.parse_args()
    predictor = Predictor(options.bundle, policy={"coverage": 0.8}, device="cpu")
    frame = pd.read_csv(options.table, sep=None, engine="python")
    frame = frame.sample(_ROWS, replace=True, random_state=0)
    schema, graphs = predictor.schema, predictor.model.graphs
    dataset = read_for_model(frame, schema, labelled=False)
    batches = [
        schema.collate(chunk.batch.take(places))
        for chunk in encode_dataset(dataset, schema, range(_ROWS), "Encoding", digests=False)
        for places in schema.batches(chunk.batch, graphs.rows_a_batch)
    ]
    with tempfile.TemporaryDirectory() as folder:
        table, out = Path(folder, "rows.csv"), Path(folder, "decisions.csv")
        frame.to_csv(table, index=False)

        def on_file() -> None:
            out.unlink(missing_ok=True)
            predict(options.bundle, [table], coverage=0.8, out=out, device="cpu")

        start_up = microseconds(lambda: Predictor(options.bundle, device="cpu"))
        bare = microseconds(lambda: [len(graphs.run(batch)) for batch in batches])
        times = {
            "the graphs alone": bare,
            "demur predict --out": microseconds(on_file) - start_up,
            "predict_frame": microseconds(lambda: predictor.predict_frame(frame)),
        }
    rows = [(name, f"{each:.1f}", f"{each / bare:.2f}") for name, each in times.items()]
    print_table(("", "\N{MICRO SIGN}s a row", "times the graphs"), rows)


if __name__ == "__main__":
    main()
