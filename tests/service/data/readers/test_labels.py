"""Labels mean what the file says."""

import json

import pyarrow
import pyarrow.parquet
import pytest

from demur import DataError
from demur.data import class_indices, held_out_parts, read_for_model, read_for_training
from demur.inputs import TableSchema
from demur.inputs.table.columns import CategoryColumn
from synthetic import write_csv

SCHEMA = TableSchema(
    columns=(CategoryColumn(name="town", has_missing=False, categories=("Ulm",)),), target="label"
)
NAMES = {"names": ["bills", "post"], "_type": "ClassLabel"}


def labels(path, **options):
    return read_for_training(path, None, has_header=True, **options).labels


def table(folder, *cells):
    return write_csv(folder / "t.csv", [{"town": "Ulm", "label": cell} for cell in cells])


def write_parquet(path, numbers, feature=NAMES):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {"town": [b"Ulm"] * len(numbers), "label": numbers}
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path)
    return path


def test_labels_that_differ_in_case_are_one_unless_they_must_stay_apart(tmp_path):
    spelt = ["Fraud", "fraud", "fraud", "fine"]
    path = table(tmp_path, *spelt)
    assert labels(path) == ["fraud", "fraud", "fraud", "fine"]
    assert labels(path, category=["Label"]) == labels(path, classes=()) == spelt


@pytest.mark.parametrize(
    ("spelt", "meant"),
    [("1 0 True False", "1 0 1 0"), ("yes no Y N", "yes no yes no"), ("1 -1 +1", "1 -1 1")],
)
def test_spellings_of_one_boolean_or_number_are_one_label(tmp_path, spelt, meant):
    assert labels(table(tmp_path, *spelt.split())) == meant.split()
    classes = meant.split()[:2]
    assert [classes[at] for at in class_indices(spelt.split(), classes)] == meant.split()


@pytest.mark.parametrize("classes", ["T F N", "yes no on off", "0 1 2 N Y"])
def test_classes_that_only_look_like_booleans_stay_apart(tmp_path, classes):
    assert labels(table(tmp_path, *classes.split())) == classes.split()


def test_a_list_holds_one_label_or_none(tmp_path):
    assert labels(table(tmp_path, "['a']", "[]", '["b c"]', "[C#]")) == ["a", None, "b c", "[C#]"]
    (tmp_path / "t.jsonl").write_text('{"x": 1, "label": ["a"]}\n{"x": 2, "label": []}')
    assert labels(tmp_path / "t.jsonl") == ["a", None]


def test_a_label_in_a_list_is_the_same_as_outside_it(tmp_path):
    values = ["café", 'a "b"', -1, 1.0]
    assert labels(table(tmp_path, *(json.dumps([each]) for each in values))) == labels(
        table(tmp_path, *values)
    )


@pytest.mark.parametrize(
    "several", ["['a', 'b']", "['a' 'b']", "a#b", "b, a", "a|b", "{a,b}", "('a', 'b')", "a;c"]
)
def test_several_labels_in_a_cell_are_refused(tmp_path, several):
    path = table(tmp_path, "a", "b", several)
    with pytest.raises(DataError, match="only one is allowed"):
        labels(path)
    with pytest.raises(DataError, match="only one is allowed"):
        class_indices(["a"] * 50 + [several], ("a", "b"))
    assert labels(path, category=["label"])[-1] == several


def test_a_separator_alone_makes_no_second_label(tmp_path):
    assert labels(table(tmp_path, "C", "C#", "Arts, crafts")) == ["C", "C#", "Arts, crafts"]


def test_hugging_faces_numbers_are_names_except_to_a_model_of_numbers(tmp_path):
    path = write_parquet(tmp_path / "t.parquet", [1, -1, 0])
    assert labels(path) == ["post", None, "bills"]
    dataset = read_for_model(path, SCHEMA, labelled=True, classes=("0", "1"))
    assert (dataset.labels, dataset.columns) == (["1", None, "0"], {"town": ["Ulm"] * 3})


@pytest.mark.parametrize("within", [".", "data"])
def test_hugging_faces_splits_stay_apart(tmp_path, within):
    (tmp_path / "README.md").touch()
    for number in (0, 1):
        write_parquet(tmp_path / within / f"train-0000{number}-of-00002.parquet", [number])
    test = write_parquet(tmp_path / within / "test-00000-of-00001.parquet", [1, 1, 1])
    assert (labels(tmp_path), held_out_parts(tmp_path)) == (["bills", "post"], [test])
    assert read_for_model(tmp_path, SCHEMA, labelled=True).labels == ["post"] * 3
    assert len(read_for_model(tmp_path, SCHEMA, labelled=False)) == 5


def test_fasttext_is_read_and_label_studio_is_named(tmp_path):
    (path := tmp_path / "t.txt").write_text("__label__a Hello, you\n__label__b Bye\n")
    dataset = read_for_training(path, None, has_header=True)
    assert (dataset.labels, dataset.columns) == (["a", "b"], {"text": ["Hello, you", "Bye"]})
    path.write_text(json.dumps([{"id": 1, "annotations": [], "data": {"text": "Hello"}}]))
    with pytest.raises(DataError, match=r"Label Studio.*CSV"):
        labels(path)


@pytest.mark.parametrize("feature", [[NAMES], {"feature": NAMES, "_type": "List"}])
def test_hugging_faces_lists_of_numbers_are_names_too(tmp_path, feature):
    path = write_parquet(tmp_path / "t.parquet", [[1], [], [0]], feature)
    assert labels(path) == ["post", None, "bills"]
    with pytest.raises(DataError, match="only one is allowed"):
        labels(write_parquet(path, [[1], [0, 1], [0]], feature))


@pytest.mark.parametrize("within", [".", "default"])
def test_splits_of_parquet_may_be_folders(tmp_path, within):
    write_parquet(tmp_path / within / "train/0000.parquet", [0, 1])
    write_parquet(tmp_path / within / "test/0000.parquet", [1])
    assert labels(tmp_path) == ["bills", "post"]
    assert read_for_model(tmp_path, SCHEMA, labelled=True).labels == ["post"]


def test_hugging_faces_files_must_number_their_classes_alike(tmp_path):
    write_parquet(tmp_path / "a.parquet", [0, 1])
    write_parquet(tmp_path / "b.parquet", [0, 1], NAMES | {"names": ["post", "bills"]})
    with pytest.raises(DataError, match=r"a\.parquet and .*b\.parquet number their classes"):
        labels(tmp_path)
