"""Headers, footers and workbooks lose no row that could be data. All rows are made up."""

import zipfile

import numpy as np
import pytest
import xlsxwriter
from table_helpers import load, plain, read, write

from broadloom import tables
from broadloom.errors import BroadloomError
from broadloom.tables import Hint, Request

GRADES = {"quality": ["Good", "Poor", "Average"] * 4, "area": np.arange(12) + 0.5}


def workbook(path, sheets, prepare=None):
    """`sheets` has the rows of each sheet by name. `prepare` is given the book and the last sheet."""
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
        if prepare:
            prepare(book, sheet)
    return path


def in_both_forms(folder, text):
    """A CSV file, and a workbook with the same cells."""
    rows = [
        [float(c) if c.replace(".", "").isdigit() else c or None for c in line.split(",")] for line in text.split("\n")
    ]
    return write(folder, text), workbook(folder / "data.xlsx", {"Sheet": rows})


@pytest.mark.parametrize(
    ("last", "kept"),
    [
        ("Average,70", 1),  # a known category, although it is the mean too
        ("Average,70\nAverage,10", 2),
        ("Total,55", 1),  # an unknown one that sums nothing
        ("Total,210", 0),
        ("Total,210\nAverage,70", 0),
    ],
)
def test_prediction_drops_only_a_row_that_is_proven_to_be_totals(last, kept, tmp_path):
    for path in in_both_forms(tmp_path, f"quality,area\nGood,80\nPoor,60\nGood,70\n{last}\n"):
        assert read(path, load(GRADES)[0]).height == 3 + kept


def test_training_keeps_the_last_category_of_a_sorted_file(tmp_path):
    rows = [f"Good,{i}.5" for i in range(300)] + [f"Average,{i}.5" for i in range(15)]
    for path in in_both_forms(tmp_path, "\n".join(["quality,area", *rows])):
        assert load(path)[1].height == 315
    for path in in_both_forms(tmp_path, "\n".join(["quality,area", *rows[:300], "Total,7"])):
        assert load(path)[1].height == 300


def test_rows_that_a_model_could_predict_are_not_taken_for_units_notes_or_padding(tmp_path):
    schema, _ = load(
        {
            "town": ["New York", "Bath", None] * 9,
            "code": ["V57", "E88", "401", "428", None, "250", "38", "996", "8"] * 3,
            "age": [*(f"{i}.5" for i in range(20)), *["unknown"] * 7],
        }
    )
    middle = "Bath,401,1.5\nBath,428,2.5\nBath,250,3.5\n"
    assert read(write(tmp_path, f"town,code,age\n,V57,unknown\n{middle}"), schema).height == 4
    assert read(write(tmp_path, f"town,code,age\n{middle}\nNew York,,\n"), schema).height == 4
    assert read(write(tmp_path, f"town,code,age\n,,\n{middle},,\n"), schema).height == 5


def test_a_name_may_end_in_a_line_break(tmp_path):
    path = write(tmp_path, '"a\n",b\n1.5,2\n3,4.5\n')
    schema, frame = load(path)
    assert frame.rows() == [(1.5, 2), (3, 4.5)] and read(path, schema).equals(frame)


def test_a_blank_first_or_last_row_is_predicted(tmp_path):
    assert plain(read(write(tmp_path, "a,b\n,\n1,2\n"), load({"a": [0.5, 1], "b": [2.5, 3]})[0])["number:a"]) == [
        None,
        1,
    ]
    assert plain(read(write(tmp_path, "a\n\n1\n\n"), load({"a": [0.5, None, 2]})[0])["number:a"]) == [None, 1, None]


@pytest.mark.parametrize("label", ["", "All shops"])
def test_a_streamed_file_with_totals_is_refused_as_in_memory(label, tmp_path, monkeypatch):
    monkeypatch.setattr("broadloom.tables.io.csv._STRETCH_BYTES", 64)  # so that only parts of the file are sampled
    rows = [f"shop {i % 7},{i % 90}.5,{i % 13}.25" for i in range(3000)]
    sums = [sum(float(row.split(",")[column]) for row in rows) for column in (1, 2)]
    table = tables.open_table(write(tmp_path, "\n".join(["shop,x,y", *rows, f"{label},{sums[0]},{sums[1]}"])))
    for decide in (tables.load, lambda *given: tables.infer_schema_streaming(*given, batch_bytes=5000)):
        with pytest.raises(BroadloomError, match="line 3002 is a row of totals"):
            decide(table, Request("y"))
    table = tables.open_table(write(tmp_path, "\n".join(["shop,x,y", *rows, f"Total,{sums[0]},{sums[1]}"])))
    schema = tables.infer_schema_streaming(table, Request("y"), batch_bytes=5000)
    assert read(table, schema, batch_bytes=5000).height == 3000 == tables.load(table, Request("y"))[1].height


@pytest.mark.parametrize(
    "header", ["name,1990,2000,2010", "name,2021,2020,2019", "2000,1995,2010,2005", "name,2020-01,2020-02,2020-03"]
)
def test_a_header_may_be_made_of_years(header, tmp_path):
    rows = [f"{'abc'[i % 3] if header[0] == 'n' else f'{i}.7'},{i}.5,{i}.25,{3 * i}" for i in range(12)]
    for path in in_both_forms(tmp_path, "\n".join([header, *rows])):
        schema, frame = load(path)
        assert (schema.layout.names, frame.height) == (tuple(header.split(",")), 12)
    assert read(write(tmp_path, f"{header}\n{rows[0]}\n"), schema).equals(frame[:1])


def test_a_year_is_a_name_only_above_other_values(tmp_path):
    assert load(write(tmp_path, "name,2020\na,1.5\nb,2.5\na,3\n"))[0].layout.names == ("name", "2020")
    years = "".join(f"{1950 + 3 * i},{1990 + i}\n" for i in range(9))
    for content in (years, "ann,1950\nbob,3400\nkim,880\nlee,4100\n"):
        with pytest.raises(BroadloomError, match="no header"):
            load(write(tmp_path, content))


def test_merged_cells_fill_their_rows(tmp_path):
    def merge(book, sheet):
        sheet.merge_range("A1:C1", "Made-up sales")
        sheet.merge_range("A3:A5", "north")
        sheet.merge_range("A6:A7", "south")
        sheet.merge_range("B7:C7", "")
        sheet.write("B7", 9)

    rows = [[], ["region", "x", "z"], *([None, i + 0.5, i + 0.25] for i in range(4))]
    frame = load(workbook(tmp_path / "a.xlsx", {"Sheet": rows}, merge))[1]
    assert frame["category:region"].to_list() == ["north"] * 3 + ["south"] * 2 and frame.row(-1)[1:] == (9, 9)


def test_a_sheet_is_chosen_and_remembered(tmp_path, cli, caplog):
    sheets = {
        name: [["x", "y"], *([start + i, i + 0.5] for i in range(4))] for name, start in (("Old", 0), ("New", 50))
    }
    path = workbook(tmp_path / "a.xlsx", sheets)
    assert load(path)[1]["number:x"][0] == 0 and "`sheet` chooses another" in caplog.text
    for sheet in ("new", 2):
        assert tables.load(tables.open_table(path, sheet=sheet), Request())[1]["number:x"][0] == 50
    assert read(path, tables.load(tables.open_table(path, sheet=2), Request())[0])["number:x"][0] == 50
    assert "50, 51, 52" in cli("inspect", path, "--sheet", "New")[1]
    with pytest.raises(BroadloomError, match=r"no sheet 'Neu'.*Did you mean 'New'"):
        tables.open_table(path, sheet="Neu")


def test_formulas_without_values_are_refused_by_their_cause(tmp_path):
    rows = [["x", "twice"], *([i + 0.5, f"=2*A{i + 2}"] for i in range(4))]
    zeros = workbook(tmp_path / "zeros.xlsx", {"Sheet": rows})
    with zipfile.ZipFile(zeros) as written, zipfile.ZipFile(tmp_path / "none.xlsx", "w") as emptied:
        for name in written.namelist():
            emptied.writestr(name, written.read(name).replace(b"</f><v>0</v>", b"</f><v></v>"))
    for path in (zeros, tmp_path / "none.xlsx"):
        with pytest.raises(BroadloomError, match="row 2: column 'twice' holds formulas that were never calculated"):
            load(path)
        assert load(path, hints={"twice": Hint("ignore")})[1].height == 4

    def calculate(book, sheet):
        for i in range(4):
            sheet.write_formula(i + 1, 1, f"=A{i + 2}-0.5", None, i)

    assert load(workbook(tmp_path / "a.xlsx", {"Sheet": rows}, calculate))[1]["number:twice"].to_list() == [0, 1, 2, 3]


def test_a_workbooks_cells_are_never_cut_up_or_reinterpreted(tmp_path):
    rows = [["a;b", "n"], ["x;1", 1.125], ["y;2", "2,5"], ["x;1", 2.375], ["y;2", "0,5"]]
    frame = load(workbook(tmp_path / "a.xlsx", {"Sheet": rows}))[1]
    assert frame.rows() == [("x;1", 1.125), ("y;2", 2.5), ("x;1", 2.375), ("y;2", 0.5)]
    one_column = workbook(tmp_path / "b.xlsx", {"Sheet": [row[:1] for row in rows]})
    assert load(one_column)[1].to_dict(as_series=False) == {"category:a;b": ["x;1", "y;2"] * 2}


def test_a_formatted_cell_far_away_is_no_part_of_the_table(tmp_path):
    def paint(book, sheet):
        sheet.write_blank("XFD1048576", None, book.add_format({"bg_color": "red"}))

    assert load(workbook(tmp_path / "a.xlsx", {"Sheet": [["x"], [1.5], [2.5]]}, paint))[1].height == 2


def test_a_workbook_of_large_percentages_agrees_with_its_export(tmp_path):
    def shown_as_percent(book, sheet):
        sheet.write_column(1, 0, [1.5, 2.25, 4], book.add_format({"num_format": "0.0%"}))

    schema, _ = load(workbook(tmp_path / "a.xlsx", {"Sheet": [["growth"]]}, shown_as_percent))
    assert read(write(tmp_path, "growth\n150.0%\n3.0%\n"), schema).to_series().to_list() == [1.5, 0.03]


def test_an_empty_row_of_a_workbook_is_predicted_if_training_had_such_blanks(tmp_path, caplog):
    path = workbook(tmp_path / "a.xlsx", {"Sheet": [["id", "x"], [7, 1.5], [], [9, 2.5]]})
    schema, frame = load(path)
    assert read(path, schema).equals(frame) and "row 3 was set aside: it is empty" in caplog.text
    found = read(path, load({"x": [0.5, None, 3.5]})[0], keep=["id"])
    assert plain(found["number:x"]) == [1.5, None, 2.5] and found["keep:id"].to_list() == [7, None, 9]
