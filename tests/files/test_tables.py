import bz2
import re

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file
from support import dense

from codedla.io.inputs import read_matrix, read_table
from codedla.io.outputs import as_text
from codedla.io.sources import TextOptions
from codedla.io.tables.encoding import Categories, Encoding

CSV = "size,age,price\n1.5,30,1200\n-0.25,41,3.5\n2,7,0.001\n"
VALUES = [[1.5, 30, 1200], [-0.25, 41, 3.5], [2, 7, 0.001]]
GERMAN = CSV.replace(",", ";").replace(".", ",")
BARE = CSV.split("\n", 1)[1]


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "t"

    return save


NAMED = {
    "plain": CSV,
    "crlf and mark": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "utf-16 tabs": CSV.replace(",", "\t").encode("utf-16"),
    "semicolons": CSV.replace(",", ";"),
    "decimal commas": GERMAN,
    "grouped": GERMAN.replace("1200", "1.200"),
    "quoted commas": re.sub(r"[^;\n]+", r'"\g<0>"', GERMAN).replace(";", ","),
    "spaces": CSV.replace(",", "   "),
    "spaces and commas": GERMAN.replace(";", " "),
    "padded": CSV.replace(",", " , "),
    "pipes": CSV.replace(",", "|"),
    "titles": "Sales, 2024\nby: someone\n\n" + CSV,
    "padded titles": "Sales;;\n;;\n" + GERMAN + ";;\n",
    "empty rows": CSV.replace("\n", "\n\n,,\n"),
    "margins": re.sub(r"(?m)^(.+)$", r",\1,", CSV),
    "sep": "sep=;\n" + GERMAN,
    "savetxt": "# made by hand\n# " + CSV,
    "savetxt spaces": "# " + CSV.replace(",", " "),
    "upper": CSV.replace("0.001", "1e-3").upper(),
    "fortran": CSV.replace("1200", "1.2D+03").replace("-", "\u2212"),
    "bzip2": bz2.compress(CSV.encode()),
}


@pytest.mark.parametrize("form", NAMED)
def test_forms_of_one_table(save, form):
    table = read_table(save(NAMED[form]))
    assert table.matrix([table.find(name) for name in ("size", "age", "price")]).tolist() == VALUES
    assert table.width == 3
    assert bool(table.notes) == ("title" in form or form in ("empty rows", "savetxt"))


@pytest.mark.parametrize("content", [BARE, "A title\n" + BARE, BARE.replace(",", " ").rstrip()])
def test_no_header(save, content):
    assert read_table(save(content)).names is None
    assert read_matrix(save(content)).tolist() == VALUES


@pytest.mark.parametrize(
    "content",
    [
        "1.5\n2.05\n-3\n",
        "b\n1.5\n2.05\n-3",
        "The right side\n\nb\n1.5\n2.05\n-3\n",
        "1,5\n2,05\n-3\n",
        '"1,5"\n"2,05"\n-3\n',
        "1.5 2.05 -3\n",
        "1.5,2.05,-3\n",
        "1,5;2,05;-3\n",
        "1.5,\n2.05,\n-3,\n",
    ],
)
def test_forms_of_one_vector(save, content):
    assert read_matrix(save(content), TextOptions(), print).ravel().tolist() == [1.5, 2.05, -3]


REFUSED = {
    "line 3, column 'age': the value is missing": CSV.replace("41", ""),
    "line 4, column 'age': the value is missing": CSV.replace("7", "NaN"),
    "line 1, column 2: the value is missing": BARE.replace("30", "NA"),
    "line 2, column 'price': the value is infinite": CSV.replace("1200", "1e999"),
    "line 3, column 'price': '3.5%' is not a number": CSV.replace("3.5", "3.5%"),
    "'1_200' is not a number": CSV.replace("1200", "1_200"),
    "line 3 has 4 fields": CSV.replace("3.5", "3,5") + BARE,
    "line 4 has 2 fields": CSV.replace(",0.001", "") + BARE,
    "line 1 has 2 fields": "1.5,3\n" + BARE,
    "line 5, column 'size': 'age' is not": CSV + CSV.replace("size,age", "age,size") + BARE,
    "'red' is not a number; remove it, or choose one column": "a,b\n1,red\n2,blue\n",
    "'3,5' does not fit the decimal mark": GERMAN.replace("0,001", "0.001"),
    "'1.200' may have a decimal mark or thousands": "a;b\n1.200;3\n4.500;6\n",
    "'1,200' may have": 'a,b\n"1,200",3\n"4,500",6\n',
    "'1,5', may be one number or two": "1,5\n2,7\n",
    "line 1 may be column names or data": "id,2019,2020\n1,2,3\n4,5,6\n",
    "--header or --no-header": "0,1,2\n" + BARE,
    "column 1 has no name": ",a,b\n0,1.5,2\n1,3,4\n",
    "line 1 is not UTF-8 text": CSV.replace("size", "Größe").encode("cp1252"),
    "it has no data": "a,b\n",
    "line 4: unexpected end of data": 'a,b\n1,x\n2,x\n3,"y\n4,z\n',
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_place_and_the_cause(save, message):
    path = save(REFUSED[message])
    with pytest.raises(ValueError, match=f"{path}.*{re.escape(message)}"):
        read_matrix(path)


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("1,5\n2,7\n", {"decimal": ","}, [1.5, 2.7]),
        ("1,5\n2,7\n", {"decimal": "."}, [[1, 5], [2, 7]]),
        ("1.200;3\n", {"decimal": ","}, [[1200, 3]]),
        ("1.200;3\n", {"decimal": "."}, [[1.2, 3]]),
        ("0,1,2\n" + BARE, {"header": True}, VALUES),
        ("0,1,2\n", {"header": False}, [[0, 1, 2]]),
        ("Größe\n1\n".encode("cp1252"), {"encoding": "cp1252"}, [1]),
        ("a,b\nTRUE,2\nfalse,3\n", {}, [[1, 2], [0, 3]]),
    ],
)
def test_options_settle_doubts(save, content, options, values):
    assert read_matrix(save(content), TextOptions(**options)).tolist() == values


def in_doubt(lines, delimiter, named):
    """Say whether a careful person could read these cells in two ways. All else must be read."""
    cells = [cell for line in lines for cell in line]
    if not named and len(lines[0]) > 2 and lines[0] == list(map(str, range(len(lines[0])))):
        return True  # pandas names its columns so
    if len(lines[0]) == 1 and any("," in cell for cell in cells):
        return True  # 1,5 may be two numbers
    if len(lines[0]) == 2 and delimiter == "," and not named:
        return not any("." in cell for cell in cells)  # and they may be one
    marked = [cell for cell in cells if "," in cell or (delimiter == ";" and "." in cell)]
    return bool(marked) and all(re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked)


@given(st.integers(1, 5), st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,"]), st.data())
def test_any_numbers_come_back(save, width, marks, data):
    delimiter, decimal = marks
    number = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-999, 9999)
    rows = data.draw(st.lists(st.lists(number, min_size=width, max_size=width), min_size=1))
    named = data.draw(st.booleans())
    lines = [[repr(value).replace(".", decimal) for value in row] for row in rows]
    header = [[f"c{i}" for i in range(width)]] if named else []
    path = save("\n".join(map(delimiter.join, header + lines)))
    told = TextOptions(decimal, named) if in_doubt(lines, delimiter, named) else TextOptions()
    assert read_matrix(path, told).reshape(-1, width).tolist() == rows


@pytest.mark.parametrize("part", [CSV, "\ufeff" + GERMAN, "# " + CSV.replace(",", " ")])
def test_files_that_were_joined_with_cat(save, part):
    table = read_table(save(part * 3))
    assert table.matrix(range(3)).tolist() == VALUES * 3
    assert table.notes == [f"{table.path}: left out 2 repeated headers"]


def test_a_label_may_equal_its_columns_name(save):
    assert read_table(save("a\nb\na\nc\n")).labels(0).texts == ["b", "a", "c"]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("x,y\n1,3\n2,5\n3,7\n4,9\n10,24\n", "line 6 is the sum of the other rows"),
        ("x,y\n10,24\n1,3\n2,5\n3,7\n4,9\n", "line 2 is the sum"),
        ("x,y\n1,3\n2,5\n3,7\n4,9\n10,6\n", "line 6 is the sum"),
        ("x,y\n1,3\n2,5\n3,7\n4,9\n2.5,6\n", "line 6 is the mean"),
        ("x,y\n" + "10.333,7\n20.333,9\n" * 4 + "122.7,0\n", "line 10 is the sum"),
        ("x,y\n1,3\n2,5\n3,7\n6,13\n", None),
        ("x,y\n1,2\n2,4\n3,6\n", None),
        ("x,y\n1,0\n-1,0\n0,0\n0,0\n", None),
    ],
)
def test_a_row_of_totals_is_reported(save, content, note):
    notes = []
    assert len(read_matrix(save(content), note=notes.append)) == content.count("\n") - 1
    assert [note in each for each in notes] == ([True] if note else [])


def test_real_tables_have_no_totals(data):
    for name in ("covtype_sample", "winequality-red"):
        notes = []
        read_matrix(data / f"tables/csv/{name}.csv", note=notes.append)
        assert notes == []


COMPOSED, DECOMPOSED = "Orl\u00e9ans", "Orle\u0301ans"


def test_one_unicode_text_is_one_category_and_one_name(save):
    content = f"{COMPOSED},y\n{COMPOSED},1\nLyon,2\n{DECOMPOSED},3\n"
    encoding, features = encoded(save(content), one_hot=[DECOMPOSED])
    assert encoding.one_hot[0].values == ["Lyon", COMPOSED]
    assert features == [[0, 1], [1, 0], [0, 1]]
    labels = read_table(save(content)).labels(0)
    released = Categories(["Lyon", DECOMPOSED, COMPOSED], numeric=False)
    assert released.codes(labels).tolist() == [2, 0, 1]


def test_a_doubtful_name_is_reported(save):
    assert "took 'about 3' as" in read_table(save("about 3\n1\n2\n")).notes[0]


def test_long_files_are_checked_to_the_end(save):
    with pytest.raises(ValueError, match="line 90005, column 'age'"):
        read_matrix(save(CSV + BARE * 30000 + "1,x,2\n"))


def encoded(path, **options):
    table = read_table(path)
    encoding = Encoding.learn(table, **{"target": None, "one_hot": [], "drop": [], **options})
    return encoding, dense(encoding.encode(table, np.arange(table.width))).tolist()


def test_every_format_gives_the_same_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(VALUES, columns=["size", "age", "price"]).astype({"age": int})
    X, y = frame.to_numpy()[:, :2], frame["price"].to_numpy()
    frame.to_csv("t.csv", index=False)
    frame.astype({"age": "category"}).to_parquet("t.parquet")
    np.save("t.npy", frame.to_numpy())
    np.save("records.npy", frame.to_records(index=False))
    np.savez("t.npz", X=X, y=y)
    np.savez("columns.npz", **frame)
    scipy.io.savemat("t.mat", {"X": X, "Y": y})
    scipy.io.mmwrite("t.mtx", frame.to_numpy())
    dump_svmlight_file(X, y, "one.svm", zero_based=False, comment="a note")
    dump_svmlight_file(X, y, "zero.svm", zero_based=True)
    with h5py.File("t.h5", "w") as file:
        file.update(X=X, y=y)
    expected = [[1.5, 0, 1, 0], [-0.25, 0, 0, 1], [2, 1, 0, 0]]
    for path in tmp_path.iterdir():
        encoding, features = encoded(path, one_hot=["2"])
        assert features == expected, path
        assert read_table(path).numbers(encoding.target).tolist() == y.tolist()
        for other in tmp_path.iterdir():
            if {path.name, other.name} & {"zero.svm"} and path != other:
                continue
            assert dense(encoding.encode(*encoding.align(read_table(other)))).tolist() == expected


def test_parquet_gaps_and_text(tmp_path):
    frame = pd.DataFrame({"a": [1, None], "b": ["x", "y"], "c": ["x", None]}, index=[5, 3])
    frame.to_parquet(tmp_path / "t", index=True)
    table = read_table(tmp_path / "t")
    assert (table.labels(1).texts, table.unnamed()) == (["x", "y"], [3])
    for column, message in enumerate(["row 2, column 'a': the value", "not a number", "missing"]):
        with pytest.raises(ValueError, match=message):
            table.numbers(column)


def test_columns_are_matched_by_name(save):
    content = 'id,"colour, main",zip,n,y\n1,red,007,5,0\n2,NA,7,6,1\n'
    encoding, features = encoded(save(content), one_hot=["colour, main", "ZIP"], drop=["id"])
    assert features == [[5, 0, 1, 1, 0], [6, 1, 0, 0, 1]]
    table, places = encoding.align(
        read_table(save("N;Zip;extra;Colour, main\n1;7;a;RED\n2;007;b;x"))
    )
    assert dense(encoding.encode(table, places)).tolist() == [[1, 0, 1, 0, 1], [2, 0, 0, 1, 0]]
    assert "does not use 'extra'" in table.notes[0]
    assert "1 row has a category that the model has not seen" in table.notes[1]
    with pytest.raises(ValueError, match="lacks the column 'colour, main'"):
        encoding.align(read_table(save("n,zip\n1,2\n")))


def test_libsvm_files_may_differ_in_width(save):
    encoding, _ = encoded(save("1 1:1 3:2\n"))
    for content, row, notes in [("1 2:5\n", [0, 5, 0], 0), ("1 3:1 9:1\n", [0, 0, 1], 1)]:
        table, places = encoding.align(read_table(save(content)))
        assert (dense(encoding.encode(table, places)).tolist(), len(table.notes)) == ([row], notes)
    with pytest.raises(ValueError, match="feature 0"):
        encoding.align(read_table(save("1 0:1\n")))


def test_numbers_as_categories(save):
    labels = read_table(save("a\n10\n+9\n9.0\n9007199254740993\n9007199254740992\n")).labels(0)
    assert Categories.of(labels).values == ["9", "10", "9007199254740992", "9007199254740993"]
    with pytest.raises(ValueError, match="line 3, column 'a': the value is missing"):
        read_table(save("a,b\n1,1\nNA,1\n2,1\n")).labels(0)


def test_labels_stay_text_in_a_spreadsheet():
    for label in ["=1+1", "+x", "-2", "@a", "007", "1/2", "3-4", "1e5", "1.10", "'a", "9" * 16]:
        assert as_text(label) == f"'{label}"
    for label in ["cat", "12", "0", "3 bedrooms", "a=b"]:
        assert as_text(label) == label


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_odd_rows_far_into_a_file_that_is_read_by_threads(save, ending):
    def read(last):
        content = CSV + BARE * 40000 + '4,5,6,,\n \n"7", "8",9\n' + last
        return read_matrix(save(content.replace("\n", ending)))

    assert read("").tolist() == VALUES * 40001 + [[4, 5, 6], [7, 8, 9]]
    with pytest.raises(ValueError, match="line 120008 has 2 fields"):
        read("1,2\n")


def test_a_wide_table_is_found_by_name(save):
    numbers = list(range(20_000))
    lines = [[f"Column_{number}" for number in numbers], map(str, numbers)]
    table = read_table(save("\n".join(map(",".join, lines))))
    assert table.matrix([table.find(f"column_{n}") for n in numbers]).tolist() == [numbers]


@pytest.mark.parametrize(
    "twin", ["le mans", "Le  Mans", "Le\u00a0Mans", "Le Mans.", "\uff2ce Mans"]
)
def test_categories_that_were_typed_in_two_ways_are_reported(save, twin):
    table = read_table(save(f"city,y\nLe Mans,1\n{twin},2\nNice,4\n"))
    cities = Encoding.learn(table, None, ["city"], []).one_hot[0]
    assert len(cities.values) == 3
    assert [repr(twin) in note and "differ only" in note for note in cities.twins("city")] == [True]
