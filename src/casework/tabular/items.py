"""A file's rows as a workflow's inputs. A cell stays text unless the annotation says otherwise."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from decimal import Decimal
from typing import Any, NamedTuple

from casework.errors import Invalid
from casework.tabular import totals as sums
from casework.tabular.conventions import Ambiguous
from casework.tabular.dates import Dates
from casework.tabular.numbers import Numbers
from casework.tabular.records import Row
from casework.tabular.sheets import Sheet
from casework.tabular.sources import Source
from casework.tabular.text import TextFile

Schema = Mapping[str, Any]

_ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d[.,]\d+E\+\d\d")
_NUMBERS = ("integer", "number")
_KINDS = ("date-time", "date", "string", *_NUMBERS)


class Item(NamedTuple):
    row: int
    key: str | None
    input: Any = None
    #: Why it has no key, or no input.
    flaw: str | None = None


def is_json_lines(file: TextFile) -> bool:
    with closing(file.lines()) as lines:
        first = next((line for line in lines if line.strip()), "")
    if not first:
        raise Invalid(f"{file.path.name} is empty")
    if re.match(r"\s*\[\s*(\{|$)", first):
        raise Invalid(f"{file.path.name} is a JSON array: write it as one object a line")
    named = file.path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    return named or bool(re.match(r'\s*\{\s*"', first))


def json_items(file: TextFile, key: str, parse: Callable[[str], Any]) -> Iterator[Item]:
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            continue
        try:
            value = parse(line)
        except ValueError as error:
            yield Item(number, None, flaw=str(error))
            continue
        if not isinstance(value, dict):
            yield Item(number, None, flaw="each line must be one JSON object")
        elif type(value.get(key)) not in (str, int):
            yield Item(number, None, flaw=f"it has no text or whole number {key!r}: check --key")
        else:
            yield Item(number, str(value[key]), value)


class _Field(NamedTuple):
    name: str
    kind: str | None
    required: bool = True
    nullable: bool = False
    #: Whether it is a `Decimal`, as money is.
    exact: bool = False


class CsvItems:
    """`schema` is the JSON Schema of the input. One that is no object is fed the key's column.

    `synonyms` has the further names of its properties, which a schema cannot give.
    """

    def __init__(
        self,
        file: Source,
        key: str,
        schema: Schema,
        dates: Dates,
        numbers: Numbers,
        *,
        columns: Sequence[str] | None = None,
        totals: str | None = None,
        synonyms: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._dates, self._numbers = dates, numbers
        record = next((each for each in _choices(schema, schema) if "properties" in each), {})
        required = record.get("required", ())
        fields = [
            _field(name, _choices(part, schema), required=name in required)
            for name, part in record.get("properties", {}).items()
        ]
        whole = _field(key, _choices(schema, schema), required=True)
        self._lone = whole if whole.kind else None
        needed = {key: "name the key's column with --key"}
        for field in fields:
            if field.required and not field.nullable:
                needed.setdefault(field.name, "the workflow's input needs it")
        self._sheet = sheet = Sheet(file, needed, columns)
        if not fields and not self._lone:
            sheet.require_distinct()
        names = [key, *(field.name for field in fields)]
        found = {name: sheet.column(name, names) for name in names}
        for field in fields:
            for other in (synonyms or {}).get(field.name, ()):
                if not found[field.name] and other not in names:
                    found[field.name] = sheet.column(other, names)
        for field in fields:
            if not found[field.name]:
                sheet.refuse_near_miss(field.name, found.values(), as_word=field.kind in _NUMBERS)
        self._key = found[key] or key
        self._fields = {
            column: field
            for field in ([whole] if self._lone else fields)
            if (column := found[field.name])
        }
        self._takes_any = not self._lone and bool(not fields or record.get("additionalProperties"))
        self._absent = {
            each.name: None for each in fields if each.required and not found[each.name]
        }
        #: Fields that get their default, or `None`, in every row.
        self.unfilled = [field.name for field in fields if not found[field.name]]
        counted = [column for column, field in self._fields.items() if field.kind in _NUMBERS]
        summable = [each for each in counted or sheet.names if each and each != self._key]
        #: The numbers of the rows of totals that are left out.
        self.skipped = sums.to_skip(file, sums.find(sheet.rows(), self._key, summable), totals)
        self._learn_habits()

    def _rows(self) -> Iterator[Row]:
        return (row for row in self._sheet.rows() if row.number not in self.skipped)

    def _learn_habits(self) -> None:
        for row in self._rows():
            for column, field in () if row.flaw else self._fields.items():
                if field.kind in ("date", "date-time"):
                    self._dates.observe(row.cells[column])
                elif field.kind in _NUMBERS:
                    self._numbers.observe(column, row.cells[column], row.info.get(column))

    def __iter__(self) -> Iterator[Item]:
        """Raises `Invalid` at an ambiguous cell, which puts the whole file in doubt."""
        for row in self._rows():
            try:
                key = self._key_of(row)
            except ValueError as error:
                yield Item(row.number, None, flaw=str(error))
                continue
            try:
                yield Item(row.number, key, self._input(row))
            except ValueError as error:
                yield Item(row.number, key, flaw=f"row {row.number}, {error}")

    def _key_of(self, row: Row) -> str:
        if row.flaw:
            raise ValueError(row.flaw)
        if _ROUNDED_BY_A_SPREADSHEET.fullmatch(key := row.text(self._key)):
            problem = f"a spreadsheet has rounded the key to {key}"
            raise ValueError(f"{problem}: format its column as text")
        return key

    def _input(self, row: Row) -> Any:
        values: dict[str, Any] = dict(self._absent)
        for column, text in row.cells.items():
            field = self._fields.get(column)
            if field is None:
                values[column] = row.text(column) if self._takes_any else text
            elif text:
                values[field.name] = self._cell(row, column, field)
            elif field.required:
                values[field.name] = None if field.nullable else text
        return values[self._lone.name] if self._lone else values

    def _cell(self, row: Row, column: str, field: _Field) -> Any:
        text, info = row.text(column), row.info.get(column)
        try:
            if field.kind == "date":
                return self._dates.day(text)
            if field.kind == "date-time":
                return self._dates.instant(text)
            if field.exact and info and info.shown != info.number:
                raise ValueError(
                    f"the cell shows {info.shown} and holds {info.number}:"
                    " round it with ROUND(), or show all its digits"
                )
            if field.kind in _NUMBERS:
                return _exact(self._numbers.read(column, text, info), field.kind)
        except Ambiguous as doubt:
            raise self._sheet.file.problem(row.number, f"in {column}, {doubt}") from None
        except ValueError as error:
            raise ValueError(f"{column}: {error}") from None
        return text


def _exact(number: Decimal, kind: str) -> int | Decimal:
    return int(number) if kind == "integer" and number == int(number) else number


def _choices(part: Schema, whole: Schema) -> list[Schema]:
    """The members of a union, with references followed."""
    if "$ref" in part:
        part = whole.get("$defs", {}).get(part["$ref"].rpartition("/")[2], {})
    if "anyOf" in part:
        return [choice for member in part["anyOf"] for choice in _choices(member, whole)]
    return [part]


def _field(name: str, choices: list[Schema], *, required: bool) -> _Field:
    kinds = [str(each.get("type")) for each in choices]
    if exact := kinds[:2] == ["number", "string"]:  # how pydantic describes a Decimal
        del kinds[1]
    kinds = [*kinds, *(str(each.get("format")) for each in choices)]
    kind = next((kind for kind in _KINDS if kind in kinds), None)
    return _Field(name, kind, required, nullable="null" in kinds, exact=exact)
