from dataclasses import dataclass
from decimal import Decimal

import pytest
import xlsxwriter

from casework.codec import Shape
from casework.tabular.dates import Dates
from casework.tabular.items import CsvItems
from casework.tabular.numbers import Numbers
from casework.tabular.sources import open_file


@dataclass
class Payment:
    id: str
    amount: Decimal
    fee: Decimal = Decimal(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "june"


@pytest.fixture
def items(path):
    """Reads a text, or else the file that is there."""

    def read(text=None, annotation=Payment, *, sheet=None, **options):
        if text is not None:
            path.write_text(text, encoding="utf-8")
        file, schema = open_file(path, "utf-8", sheet, "id"), Shape(annotation).json_schema()
        return list(CsvItems(file, "id", schema, Dates(None, "UTC"), Numbers(None), **options))

    return read


@pytest.fixture
def workbook(path):
    """Saves sheets of rows. A cell is a value, or that with its format and a formula's result."""

    def save(*rows, hidden=(), options=None, **sheets):
        with xlsxwriter.Workbook(path, options) as book:
            for name, content in (sheets or {"Sheet1": rows}).items():
                sheet = book.add_worksheet(name)
                if name in hidden:
                    sheet.hide()
                for number, row in enumerate(content):
                    for index, cell in enumerate(row):
                        value, form, *result = cell if isinstance(cell, tuple) else (cell, None)
                        style = book.add_format({"num_format": form}) if form else None
                        sheet.write(number, index, value, style, *result)

    return save
