import gzip
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from demur import DataError
from demur.data import class_indices, read_for_model, read_for_training
from demur.data.checks import ColumnChoices, infer_schema
from demur.data.readers.grids import decode
from demur.inputs import TableSchema
from demur.inputs.table.columns import CategoryColumn, NumberColumn, TextColumn
from demur.inputs.table.text import TextReader

CLEAN = "size,town,label\n1.5,Köln,1\n1200.25,NA,2\n,Bonn,1\n"
ROWS = [(1.5, "Köln"), (1200.25, "NA"), (None, "Bonn")]


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def read(path, target="label", has_header=True):
    return read_for_training(path, target, has_header=has_header)


def values(dataset):
    """As training reads them."""
    size = infer_schema(dataset, print, ColumnChoices(keep=["size", "town"])).columns[-2]
    return [(size.read(row["size"]), row["town"]) for row in dataset.inputs]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",\n")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1200.25", '"1,200.25"'),
        CLEAN.replace(",1\n", ",1.0\n", 1),
        CLEAN.replace("\n,", "\nNaN,"),
        "sep=,\n" + CLEAN,
        "Towns by size\n\n" + CLEAN,
        "Towns by size,,\n" + CLEAN,
        "".join(f'"{line}"\n' for line in CLEAN.splitlines()),
        CLEAN + "Total,,\n",
        CLEAN + "\n\nTowns by size\nCopyright 2024\n",
        CLEAN + "Made on Monday,,\n",
        "Exported:,Monday,\n" + CLEAN,
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN + "size,town,label\n",
        '"size" "town" "label"\n"1" 1.5 "Köln" 1\n"2" 1200.25 "NA" 2\n"3" NA "Bonn" 1\n',
        CLEAN.replace("\n,", "\n#DIV/0!,"),
        '{"size": 1.5, "town": "Köln", "label": 1}\n{"size": 1200.25, "town": "NA", "label": 2}\n'
        '{"town": "Bonn", "label": 1}\n',
    ],
)
def test_ways_of_saving_a_table_agree(write, content):
    dataset = read(write(content))
    assert (values(dataset), dataset.labels, dataset.ids) == (
        ROWS,
        ["1", "2", "1"],
        ["1", "2", "3"],
    )


def test_rows_of_empty_cells_are_skipped_but_keep_their_numbers(write):
    dataset = read(write(",,\n" + CLEAN.replace("1\n", "1\n,,\n")))
    assert (values(dataset), dataset.ids) == (ROWS, ["1", "3", "4"])


def test_numbers_may_name_columns(write):
    assert list(read(write("400,402,label\n400,2,a\n3,4,b\n")).columns) == ["400", "402"]


def test_other_formats(tmp_path):
    columns = {"size": [1.5, 1200.25, None], "town": ["Köln", "NA", "Bonn"], "label": [1, 2, 1]}
    (tmp_path / "spark").mkdir()
    (tmp_path / "spark" / "_SUCCESS").touch()
    for name in ("t.parquet", "spark/part-0.parquet"):
        pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / name)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    workbook = openpyxl.Workbook()
    for row in (["made by", "hand"], ["version", 2]):
        workbook.active.append(row)
    sheet = workbook.create_sheet("data")
    for row in [list(columns), *zip(*columns.values(), strict=True)]:
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    for name in ("t.parquet", "spark", "t.csv.gz", "t.xlsx"):
        assert values(read(tmp_path / name)) == ROWS

    sheet["A3"] = "=A2*2"
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match="formula in cell A3 has no stored value"):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize("content", [b"", "".encode("utf-8-sig"), b"\n"])
def test_an_empty_file_is_not_blamed_on_its_encoding(write, caplog, content):
    with pytest.raises(DataError, match="has no rows of data"):
        read(write(content))
    assert not caplog.text


def test_rows_that_are_no_cases_are_skipped_and_named(write, caplog):
    content = "town,kg,age,label\n,[kg],years,\nUlm,5,3,a\nBonn,7,4,b\nTotal,12,,\n"
    assert read(write(content)).ids == ["2", "3"]
    assert "row 1, which holds units" in caplog.text
    assert "row 4, which holds totals" in caplog.text
    assert len(read(write("cover,kg,label\npart,5,1\npart,6,0\ntotal,7,1\n"))) == 3


def test_a_stray_quote_swallows_no_rows_and_a_real_one_holds_its_line_break(write):
    assert read(write('size\tlabel\n"big\ta\nS\tb\n12"\ta\n')).labels == ["a", "b", "a"]
    assert read(write('label,text\na,"one\ntwo, three"\n')).columns == {"text": ["one\ntwo, three"]}


def test_na_is_a_class_only_among_words(write):
    assert read(write("x,label\n1,0\n2,NA\n3,1\n")).labels == ["0", None, "1"]
    assert read(write("x,label\n1,EU\n2,NA\n3,SA\n")).labels == ["EU", "NA", "SA"]


def test_a_column_of_web_paths_makes_no_image_list(write):
    dataset = read(write("path,bytes,label\n/logo.png,4,a\n/login,5,b\n/index,6,a\n"))
    assert list(dataset.columns) == ["path", "bytes"]


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        (CLEAN, "lable", "no column 'lable'; did you mean 'label'"),
        (CLEAN.replace("label", "kind"), None, "--target"),
        (CLEAN + "1,Ulm\n", "label", "row 4 has 2 cells"),
        (CLEAN + "1,Ulm,1,9\n", "label", "row 4 has 4 cells"),
        (CLEAN.replace("town", "Size"), "label", "two columns named 'Size'"),
        ("1.5,Bonn,a\n2.5,Bonn,b\n3,Ulm,a\n", "c3", "--no-header"),
        ('size,label\n1,"a\n2,b\n3,a\n', "label", "quote near line 2 is never closed"),
        ("size,label\n", "label", "no rows"),
        ("", "label", "no rows"),
        (b"\x89\0\0", "label", "not text"),
        (b"notes.txt".ljust(512, b"\0"), "label", "not text"),
    ],
)
def test_refusals(write, content, target, message):
    with pytest.raises(DataError, match=message):
        read(write(content), target)


def schema(size, town, target, **options):
    columns = (
        NumberColumn(name=size, has_missing=True, minimum=0, maximum=9),
        CategoryColumn(name=town, has_missing=False, categories=("Bonn",)),
    )
    return TableSchema(columns=columns, target=target, **options)


def test_a_model_finds_its_columns_among_others(write, caplog):
    model = schema("size", "town", "label")
    dataset = read_for_model(write("TOWN,note,size\nBonn,x,2\n"), model, labelled=False)
    assert list(dataset.inputs) == [{"size": "2", "TOWN": "Bonn"}]
    assert "'note'" in caplog.text
    with pytest.raises(DataError, match="lacks the columns 'size'; did you mean 'sise'"):
        read_for_model(write("town,sise\nBonn,2\n"), model, labelled=False)


def test_a_file_in_another_notation_is_warned_of(write, caplog):
    model = schema("size", "town", "label")
    read_for_model(write("size;town\n1,5;Bonn\n1,250;Bonn\n"), model, labelled=False)
    assert "'1,5' is not written as in training, so '1,250' may be misread" in caplog.text


@pytest.mark.parametrize("content", ["2,a,Bonn\n", "2,Bonn\n", "c3,c1\nBonn,2\n"])
def test_a_model_trained_without_a_header_remembers_it(write, content):
    model = schema("c1", "c3", "c2", has_header=False)
    [row] = read_for_model(write(content), model, labelled=False).inputs
    assert row == {"c1": "2", "c3": "Bonn"}


def test_labels_are_matched_with_a_notice_or_refused(caplog):
    assert class_indices([">50K.", "<=50K."], ("<=50K", ">50K")) == [1, 0]
    assert "'>50K.'" in caplog.text
    assert class_indices(["a"] * 30 + ["new"], ("a", "b"))[-1] == -1
    with pytest.raises(DataError, match="'yes', 'no'"):
        class_indices(["yes", "no"], ("0", "1"))


@pytest.mark.parametrize(
    ("towns", "encoding"),
    [
        (["Казань", "Москва"], "cp1251"),
        (["東京", "名古屋"], "shift_jis"),
        (["Łódź", "Gdańsk"], "cp1250"),
        (["São Paulo", "Besançon"], "cp1252"),
        (["Tromsø", "Bodø"], "cp1252"),
        (["Peña", "Nieto"], "cp1252"),
    ],
)
@pytest.mark.parametrize("english", [0, 3000])
def test_the_encodings_of_spreadsheets_are_read(write, towns, encoding, english):
    towns = ["Leeds"] * english + towns * 10
    content = "town,label\n" + "".join(f"{town},a\n" for town in towns)
    assert read(write(content.encode(encoding))).columns["town"] == towns


def test_control_characters_leave_utf_8_what_it_is(write):
    assert texts(write("text\n\x1b[32mok\x1b[0m\n")) == {"1": "\x1b[32mok\x1b[0m"}


def test_a_text_file_that_is_cut_short_is_named(tmp_path):
    (tmp_path / "1.txt").write_bytes("Hello".encode("utf-16")[:-1])
    with pytest.raises(DataError, match=r"1\.txt is not text"):
        texts(tmp_path)


def test_files_with_byte_order_marks_may_be_joined(write):
    assert read(write(CLEAN.encode("utf-8-sig") * 2)).labels == ["1", "2", "1"] * 2


TEXTS = TableSchema(
    columns=(TextColumn(name="text", has_missing=False),),
    text=TextReader(max_characters=100),
    target="label",
)


def texts(path):
    dataset = read_for_model(path, TEXTS, labelled=False)
    return dict(zip(dataset.ids, dataset.columns["text"], strict=True))


@pytest.mark.parametrize("title", ["", "Messages, all\n\n"])
@pytest.mark.parametrize("empty", ["", '""'])
def test_every_message_of_one_column_is_a_row(write, title, empty):
    messages = ["", "hi; you", "total", "", "text", "so; long"]
    content = title + "\n".join(["text", *(each or empty for each in messages)]) + "\n"
    assert texts(write(content)) == {str(n + 1): each for n, each in enumerate(messages)}


def test_every_record_is_a_row(tmp_path, write):
    messages = [None, "Total", None]
    pyarrow.parquet.write_table(pyarrow.table({"text": messages}), tmp_path / "t.parquet")
    expected = {"1": "", "2": "Total", "3": ""}
    assert texts(tmp_path / "t.parquet") == expected
    assert texts(write('{"text": null}\n{"text": "Total"}\n{}\n')) == expected


@pytest.mark.parametrize("pad", ["", ","])
@pytest.mark.parametrize("target", ["label", None])
def test_two_columns_lose_their_title_and_footer_but_no_row(write, pad, target):
    lines = [f"Tickets{pad}", "text,label", "hi,a", "no label,", ",b", pad, f"Page 1 of 1{pad}"]
    assert read(write("\n".join(lines)), target).columns == {"text": ["hi", "no label", ""]}


def test_a_last_row_without_a_label_or_a_first_column_without_a_name_is_no_note(write):
    assert texts(write("text,label\nhi,a\nbye,\n")) == {"1": "hi", "2": "bye"}
    assert texts(write(",text\n0,hi\n1,\n")) == {"1": "hi", "2": ""}


def test_a_workbook_gives_its_escaped_characters_back(tmp_path):
    workbook = openpyxl.Workbook()
    for text in ("text", "one_x000D_\ntwo", None, "_xD83D__xDE00_"):
        workbook.active.append([text])
    workbook.save(tmp_path / "t.xlsx")
    assert texts(tmp_path / "t.xlsx") == {"1": "one\r\ntwo", "2": "", "3": "\U0001f600"}


def test_a_repeated_name_is_numbered_and_refused_only_where_it_is_needed(write):
    path = write("size,town,town,label\n1,Bonn,Ulm,a\n2,Ulm,,b\n")
    assert read(path).columns["town.1"] == ["Ulm", ""]
    dropped = read_for_training(path, "label", has_header=True, drop=["Town"])
    assert list(dropped.columns) == ["size", "town"]
    assert read_for_model(path, schema("size", "town", "label", ignored=["town.1"]), labelled=True)
    with pytest.raises(DataError, match="two columns named 'town'"):
        read_for_model(path, schema("size", "town", "label"), labelled=False)


def test_a_folder_of_text_files_is_a_table(tmp_path):
    for name, text in {"bills/1.txt": "Too dear", "post/2.txt": "", "post/3.txt": "Été\n"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    dataset = read(tmp_path, None)
    assert (dataset.columns["text"], dataset.labels) == (
        ["Too dear", "", "Été"],
        ["bills", "post", "post"],
    )
    assert list(texts(tmp_path).values()) == ["Too dear", "", "Été"]


def test_a_long_first_cell_does_not_hide_the_delimiter(write):
    text = 'Well, he said ""no""\n' * 2000
    assert read(write("text;label\n" + f'"{text}";a\n' * 2)).labels == ["a", "a"]


@pytest.mark.parametrize("footer", ["A\nB\nC\nD\n", "Total,2\nMade by:,Al\n"])
def test_a_short_table_is_found_between_longer_notes(write, footer):
    dataset = read(write("label\nMade by:,Al\n\ntext,label\nhi,a\nbye,b\n\n" + footer))
    assert dataset.labels == ["a", "b"]


def test_messages_without_a_header_keep_their_commas(write):
    messages = ["hi", "well; no, yes", "bye", "so long", "thanks"]
    model = TEXTS.changed(
        columns=[TextColumn(name="c2", has_missing=False)], target="c1", has_header=False
    )
    assert (
        read_for_model(write("\n".join(messages)), model, labelled=False).columns["c2"] == messages
    )


@pytest.mark.parametrize("cell", ["£{}", "{} µg", "{}½", "{} €", "{}°"])
@pytest.mark.parametrize("count", [3, 40, 400])
def test_a_lone_sign_among_numbers_is_read_as_windows_wrote_it(cell, count):
    text = "amount,kind\n" + "".join(f"{cell.format(7 * n)},a\n" for n in range(count))
    assert decode(Path("rows.csv"), text.encode("cp1252")) == text


@pytest.mark.parametrize("delimiter", ["\t", ";", "|"])
@pytest.mark.parametrize("target", ["label", None])
def test_commas_in_every_message_do_not_hide_the_delimiter(write, delimiter, target):
    messages = [f"hi, my order, {n}, is late" for n in range(30)]
    path = write(f"label{delimiter}text\n" + "".join(f"a{delimiter}{each}\n" for each in messages))
    assert read(path, target).columns == {"text": messages}
    assert list(texts(path).values()) == messages


def test_a_line_of_a_message_is_no_header(write):
    assert texts(write('id,text\n1,"a\ntext\nb"\n2,text\n')) == {"1": "a\ntext\nb", "2": "text"}


MESSAGES = "text,label\n" + "".join(f"order {n} is late,{'ab'[n % 2]}\n" for n in range(30))


@pytest.mark.parametrize("footer", ["Total,30", "Count:,30", "\nRows,30", "\nMade by Al, 2024"])
def test_a_footer_that_fills_both_columns_makes_no_class(write, footer):
    assert read(write(f"{MESSAGES}{footer}\n")).labels == ["a", "b"] * 15


@pytest.mark.parametrize("last", ["Total,a", "Help:,b", "\nthanks,a", "thanks,c"])
def test_a_last_message_with_a_label_is_no_footer(write, last):
    assert len(read(write(f"{MESSAGES}{last}\n"))) == 31


def test_empty_lines_after_the_last_message_are_not_dropped_in_silence(write, caplog):
    assert texts(write("text\nhi\n\n")) == {"1": "hi"}
    assert "empty lines at the end" in caplog.text


@pytest.mark.parametrize("word", ["café", "José", "naïve", "Città", "Ibáñez"])
def test_an_accent_or_two_in_a_file_are_western(word):
    text = "id,text\n" + "1,my order is late\n" * 300 + f"2,{word}\n"
    assert decode(Path("rows.csv"), text.encode("cp1252")) == text


TOWNS = "town,size\n" + "".join(f"{('Bonn', 'Ulm')[n % 2]},{n}\n" for n in range(40))


@pytest.mark.parametrize("last", ["Hull,", "Hull,\nBath,", ",\nBonn,\nUlm,", "\nBonn,"])
def test_last_rows_that_lack_a_value_are_no_footer(write, last):
    towns = [line.strip(",") for line in last.split() if line != ","]
    assert read(write(f"{TOWNS}{last}\n"), "size").columns["town"][40:] == towns


@pytest.mark.parametrize(
    "footer", ["Count,40", "Total (40 rows),780", "Gesamtergebnis,780", "Average,19.5", "By Al,"]
)
def test_a_sum_or_a_phrase_below_a_few_categories_is_a_footer(write, footer):
    assert len(read(write(f"{TOWNS}{footer}\n"), "size")) == 40


@pytest.mark.parametrize("footer", ["(2 rows)", "\n(2 rows affected)", "\n2 rows selected.\n"])
def test_a_databases_count_of_rows_is_no_message(write, footer):
    assert texts(write(f"text\nhi\nbye\n{footer}\n")) == {"1": "hi", "2": "bye"}


def test_a_review_that_says_average_is_no_row_of_totals(write):
    half = "".join(f"fine {n},{n % 5},a\n" for n in range(20))
    assert texts(write(f"text,stars,shop\n{half}Average,3,\n{half}"))["21"] == "Average"


@pytest.mark.parametrize(("total", "rows"), [('"1,007.5"', 3), ("12", 4)])
def test_a_total_that_fills_every_column_is_known_by_adding_up(write, total, rows):
    content = f"town,size\nBonn,1000\nUlm,\nKiel,7.5\nTotal,{total}\n"
    assert len(read(write(content), "size")) == rows
