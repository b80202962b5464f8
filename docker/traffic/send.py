"""Send the default model clean and spoilt images in turn, and label its audits and referrals.

The guard tightens on the spoilt ones, and lets go once they are over.

garments.npz holds the first 500 test images of Fashion-MNIST; models/README.md has the credit.
"""

import argparse
import base64
import io
import itertools
import os
import sys
import time
from pathlib import Path

import httpx
import numpy as np
from numpy.typing import NDArray
from PIL import Image

_POLICY = {"max_error": 0.05, "audit_rate": 0.2, "author": "sample traffic"}
_AT_ONCE = 10


def photograph(pixels: NDArray[np.uint8], shifted: bool, random: np.random.Generator) -> str:
    """The shift is a camera that has been knocked askew."""
    angle = random.uniform(10, 30) if shifted else 0
    content = io.BytesIO()
    Image.fromarray(pixels).rotate(angle, Image.Resampling.BILINEAR).save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()


def make_a_promise(service: httpx.Client) -> None:
    """A policy that already names a rate is left as it is."""
    if not service.get("/policy").raise_for_status().json().get("promise"):
        service.put("/policy", json=_POLICY).raise_for_status()


def ask_and_label(service: httpx.Client, images: list[str], labels: list[str]) -> None:
    reply = service.post("/predict", json={"instances": [{"image": each} for each in images]})
    items = [
        {"decision_id": decision["decision_id"], "label": label}
        for decision, label in zip(reply.raise_for_status().json()["results"], labels, strict=True)
        if decision["audit"] or decision["abstained"]
    ]
    service.post("/feedback", json={"items": items}).raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--rate", type=float, default=20, help="images a second, at most")
    parser.add_argument("--phase", type=int, default=2000, help="images in a spoilt spell")
    options = parser.parse_args()
    key = Path(os.environ["DEMUR_ADMIN_KEY_FILE"]).read_text().strip()
    headers = {"Authorization": f"Bearer {key}"}
    with np.load(Path(__file__).with_name("garments.npz")) as garments:
        images, labels = garments["images"], garments["labels"]
    random = np.random.default_rng(0)
    with httpx.Client(
        base_url=options.url, headers=headers, timeout=30, trust_env=False
    ) as service:
        if set(service.get("/model").raise_for_status().json()["classes"]) != set(labels):
            sys.exit("The sample traffic is for the default model alone.")
        make_a_promise(service)
        for count in itertools.count(step=_AT_ONCE):
            # The guard pays a spell's mistakes back before it lets go, which takes longer.
            shifted = count // options.phase % 5 == 1
            picks = random.integers(len(images), size=_AT_ONCE)
            photographs = [photograph(images[pick], shifted, random) for pick in picks]
            try:
                ask_and_label(service, photographs, labels[picks].tolist())
            except httpx.HTTPError as error:  # The service may be restarting.
                print(error, file=sys.stderr)
                time.sleep(1)
            time.sleep(_AT_ONCE / options.rate)


if __name__ == "__main__":
    main()
