"""Retrain the default bundle from Fashion-MNIST, and pick the sample images for it."""

import argparse
import gzip
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur import Policy, Predictor

MODELS = Path(__file__).resolve().parent
CLASSES = np.array(
    ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
)
# Each sample is the first test image of its class that is rightly answered at the higher
# coverage, and refused at the lower one. The README's walk-through relies on that.
SAMPLES = {"sneaker": (0, 0.5), "bag": (0, 0.5), "coat": (0.5, 0.75), "shirt": (0.85, 0.92)}


def read_idx(folder: Path, part: str) -> tuple[NDArray[np.uint8], NDArray[np.str_]]:
    def body(name: str, header: int) -> NDArray[np.uint8]:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return body("images-idx3", 16).reshape(-1, 28, 28), CLASSES[body("labels-idx1", 8)]


def demur(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "demur", *arguments], check=True)


def write_samples(bundle: Path, images: NDArray[np.uint8], labels: NDArray[np.str_]) -> None:
    for label, coverages in SAMPLES.items():
        own = list(images[labels == label])
        low, high = (Predictor(bundle, policy=Policy(coverage=c)).predict(own) for c in coverages)
        index = next(i for i in range(len(own)) if low[i].abstained and high[i].prediction == label)
        Image.fromarray(own[index]).save(MODELS / "samples" / f"{label}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "source",
        nargs="?",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="the folder of IDX files (default: that of Debian's dataset-fashion-mnist)",
    )
    source = parser.parse_args().source
    train_images, train_labels = read_idx(source, "train")
    test_images, test_labels = read_idx(source, "t10k")
    bundle = MODELS / "fashion-mnist"
    with tempfile.TemporaryDirectory() as scratch:
        data, fresh = Path(scratch, "fashion-mnist.npz"), Path(scratch, "bundle")
        np.savez(
            data,
            train_images=train_images,
            train_labels=train_labels,
            test_images=test_images,
            test_labels=test_labels,
        )
        demur("train", data, "--backbone", "small-cnn", "--out", fresh)
        demur("evaluate", fresh, data)
        shutil.rmtree(bundle, ignore_errors=True)
        shutil.move(fresh, bundle)
    write_samples(bundle, test_images, test_labels)


if __name__ == "__main__":
    main()
