"""Workbooks, as a reader that shares no code with ours sees them."""

import random
import zipfile
from xml.etree import ElementTree

import openpyxl
import pytest
from harness import overlap
from launches import save, sweep
from openpyxl.utils.escape import unescape

PIECES = ["<", "&amp;", '"', "'", "]]>", " ", "=1+1", "é", "日本", "😀", "{0}", "a"]


def cases_sheet(cases):
    overlap("report", save("r.json", "bandwidth", cases), "--xlsx", "r.xlsx")
    with zipfile.ZipFile("r.xlsx") as archive:
        assert archive.testzip() is None
        for name in archive.namelist():
            ElementTree.fromstring(archive.read(name))
    return openpyxl.load_workbook("r.xlsx").worksheets[0]


@pytest.mark.parametrize(("rows", "columns"), [(3, 750), (4200, 4)])
def test_every_value_comes_back_as_it_was(rows, columns):
    draw = random.Random(rows)
    kinds = [
        lambda: draw.choice([True, False, None]),
        lambda: draw.randrange(-(2**53), 2**53),
        lambda: draw.uniform(-1, 1) * 10.0 ** draw.randrange(-200, 200),
        lambda: "".join(draw.choices(PIECES, k=draw.randrange(1, 6))),
    ]
    planted = [{f"x{i}": draw.choice(kinds)() for i in range(columns)} for _ in range(rows)]
    sheet = cases_sheet([{**sweep()[0], "bytes": 8 + i, **row} for i, row in enumerate(planted)])
    headings, *values = sheet.values
    for wanted, row in zip(planted, values, strict=True):
        found = dict(zip(headings, row, strict=True))
        assert {key: found.get(key) for key in wanted} == wanted
    assert not [cell for row in sheet.rows for cell in row if cell.data_type == "f"]
    assert (sheet.freeze_panes, sheet["A1"].font.b, sheet["A2"].font.b) == ("A2", True, False)


def test_text_that_xml_or_excel_would_take_for_something_else():
    headings, row, *_ = cases_sheet(sweep(x="\uffff\x01")).values
    assert row[headings.index("x")] == "\ufffd\\x01"
    cases_sheet(sweep(x="_x0041_"))
    with zipfile.ZipFile("r.xlsx") as archive:
        texts = ElementTree.fromstring(archive.read("xl/sharedStrings.xml")).itertext()
    assert "_x0041_" in map(unescape, texts)
