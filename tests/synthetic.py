"""Small data sets that the tests build for themselves."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image, ImageDraw

from demur.selection.scores import Outcomes, shared_doubt

JOBS = {"clerk": 0.0, "nurse": 1.0, "NA": -1.0, "None": -0.5}
BRANCHES = {"007": 0.5, "010": -0.5, "120": 0.0}
APPLICANT = {"age": 39, "income": 52000, "job": "clerk", "branch": "007"}


def loans(count, seed=0):
    """Rows with an id, numbers, missing values, awkward categories and a noisy outcome."""
    random = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        age, income = int(random.integers(18, 80)), round(random.lognormal(10.7, 0.4))
        job, branch = str(random.choice(list(JOBS))), str(random.choice(list(BRANCHES)))
        merit = (age - 49) / 12 + 4 * (np.log(income) - 10.7) + JOBS[job] + BRANCHES[branch]
        outcome = ["defaulted", "late", "repaid"][np.digitize(random.normal(merit, 0.7), [-1.5, 0])]
        income = None if random.random() < 0.05 else income
        row = {"age": age, "income": income, "job": job, "branch": branch, "outcome": outcome}
        rows.append({"id": number + 1, **row})
    return rows


def payments(count, seed=0):
    """Rows with two rare classes. Abroad, they are commoner and no column gives them away."""
    random = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        amount, hour = round(random.lognormal(4, 1), 2), int(random.integers(24))
        place = str(random.choice(["home", "online", "abroad"], p=[0.6, 0.3, 0.1]))
        odds = np.exp([0, 1.8 * (np.log(amount) - 4) - 3.4, 3 * (hour < 5) - 4.2])
        odds = np.array([1, 0.1, 0.1]) if place == "abroad" else odds
        kind = str(random.choice(["fine", "fraud", "theft"], p=odds / odds.sum()))
        rows.append(
            {"id": number + 1, "amount": amount, "hour": hour, "place": place, "kind": kind}
        )
    return rows


def write_csv(path, rows, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def scan(patient, random):
    """A DICOM file of noise."""
    file, content = pydicom.Dataset(), io.BytesIO()
    file.PatientID, file.SOPClassUID = patient, pydicom.uid.CTImageStorage
    file.set_pixel_data(random.integers(255, size=(16, 16), dtype=np.uint8), "MONOCHROME2", 8)
    file.save_as(content, enforce_file_format=True)
    return content.getvalue()


def shape(kind, random, size=24):
    """A noisy picture of a disc or a cross."""
    image = Image.fromarray(random.integers(0, 90, (size, size, 3), dtype=np.uint8))
    left, top = random.integers(1, size // 4, 2).tolist()
    right, bottom = left + size * 2 // 3, top + size * 2 // 3
    colour = tuple(random.integers(120, 256, 3).tolist())
    draw = ImageDraw.Draw(image)
    if kind == "disc":
        draw.ellipse((left, top, right, bottom), fill=colour)
    else:
        draw.line((left, top, right, bottom), fill=colour, width=2)
        draw.line((left, bottom, right, top), fill=colour, width=2)
    return image


def write_shapes(folder, each, seed=0):
    random = np.random.default_rng(seed)
    for kind in ("cross", "disc"):
        (folder / kind).mkdir(parents=True)
        for number in range(each):
            shape(kind, random).save(folder / kind / f"{number:03}.png")
    return folder


def image_bytes(image, format="PNG", **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def outcomes(u_score, wrong, predicted=None, unfamiliar=None):
    u_score = np.asarray(u_score, float)
    count = len(u_score)
    predicted = np.zeros(count, int) if predicted is None else np.asarray(predicted)
    return Outcomes(
        label=np.where(wrong, 1 - predicted, predicted),
        probabilities=shared_doubt(predicted, np.clip(1 - u_score, 0, 1), 2),
        predicted=predicted,
        u_score=u_score,
        confidence=1 - u_score,
        mc_variance=np.zeros(count),
        instance_weight=np.zeros(count),
        unfamiliar=np.zeros(count, bool) if unfamiliar is None else np.asarray(unfamiliar),
    )


def local_backbone(folder, name):
    """One of timm's tiny architectures with seeded weights, so that no download is needed."""
    import timm  # Here, so that the tests of serving do not load torch.
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model(name)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": name, "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    return f"local-dir:{folder}"


TOPICS = {
    "billing": "invoice refund charge",
    "delivery": "parcel courier late",
    "login": "password account locked",
}
FILLER = "hello please help my the is with today again thanks could you about why still we it"


def tickets(count, seed=0):
    """Messages in which one word gives the team away, beside a name that says nothing."""
    random, rows = np.random.default_rng(seed), []
    for _ in range(count):
        team = str(random.choice(list(TOPICS)))
        words = [
            *random.choice(FILLER.split(), random.integers(4, 14)),
            random.choice(TOPICS[team].split()),
        ]
        name = " ".join("".join(random.choice(list("aeiklmnost"), 6)).title() for _ in range(2))
        rows.append({"text": " ".join(random.permutation(words)), "name": name, "team": team})
    return rows


def local_encoder(folder):
    """A tiny BERT with seeded weights, laid out as sentence-transformers saves one."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cafe", "東", "query", ":"]
    words += [*FILLER.split(), *" ".join(TOPICS.values()).split()]
    BertTokenizer(vocab={word: place for place, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 32}
    config = BertConfig(vocab_size=len(words), num_hidden_layers=1, num_attention_heads=2, **sizes)
    BertModel(config).save_pretrained(folder)
    prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    return str(folder)
