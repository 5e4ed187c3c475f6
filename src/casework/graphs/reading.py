"""A document, given as text, a mapping or a file, as JSON data within the limits."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from casework.errors import Invalid
from casework.graphs.problems import Place, refusal, refuse_unread, spell
from casework.graphs.records import Problem
from casework.graphs.values import NOT_TEXT, is_float
from casework.graphs.yaml_reader import MAX_DEPTH, MAX_VALUES, YamlReader

Document = str | Mapping[str, Any] | os.PathLike[str]

MAX_BYTES = 8 * 1024 * 1024

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass
class Source:
    """`problems` are those that did not stop the reading. Data with no text has no lines."""

    text: str
    data: Any
    file: str | None = None
    problems: list[Problem] = field(default_factory=list)
    written: bool = False

    @property
    def name(self) -> str:
        return str(self.data["name"])

    @cached_property
    def lines(self) -> dict[Place, int]:
        """JSON is read by a faster parser, so its lines are found only once they are needed."""
        reader = YamlReader(self.file)
        if self.written:
            with suppress(Invalid):
                reader.read(self.text.replace("\t", " "))
        return reader.lines

    def standing_for(self, data: Any) -> "Source":
        """Data that this is a part of, whose problems are placed in this text."""
        whole = Source(self.text, data, self.file)
        whole.lines = self.lines
        return whole

    def problem(self, code: str, place: Place, message: str) -> Problem:
        known = (place[:length] for length in range(len(place), -1, -1))
        line = next((self.lines[part] for part in known if part in self.lines), None)
        return Problem(code, message, spell(place), line, self.file)

    def report(self, code: str, place: Place, message: str) -> None:
        self.problems.append(self.problem(code, place, message))


def read(document: Document) -> Source:
    """Raises `Invalid` for what cannot be read at all."""
    if isinstance(document, Mapping):
        data = as_data(document)
        return Source(json.dumps(data, ensure_ascii=False, indent=2) + "\n", data)
    if isinstance(document, os.PathLike):
        return _parse(_text_of(Path(document)), os.fspath(document))
    if not isinstance(document, str):
        raise Invalid(
            f"a document must be text, a mapping or a Path, not {type(document).__name__}"
        )
    if re.fullmatch(r"[^\n]{1,999}\.(ya?ml|json)", document) and ": " not in document:
        refuse_unread("syntax", "this is a file's name, and not its text: give it as a Path", None)
    return _parse(document, None)


def members(documents: os.PathLike[str] | Iterable[Document]) -> list[Document]:
    """A package's documents. Hidden files, which editors and file managers leave, are none."""
    if isinstance(documents, str | Mapping) or not isinstance(documents, os.PathLike | Iterable):
        raise Invalid("a package is the Path of a folder, or a list of documents")
    if isinstance(documents, os.PathLike):
        if not (folder := Path(documents)).is_dir():
            raise Invalid(f"there is no folder {folder}")
        files = (path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES)
        documents = sorted(path for path in files if not path.name.startswith("."))
    if not (found := list(documents)):
        raise Invalid(
            f"a package needs at least one graph, in a file named *{', *'.join(_SUFFIXES)}"
        )
    return found


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        _check_size(len(content), str(path))
        return content.decode()
    except OSError as error:
        refuse_unread("unreadable", f"it cannot be read: {error.strerror}", str(path))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        refuse_unread("syntax", "it is not UTF-8 text: save it as UTF-8", str(path), line)


def _check_size(size: int, file: str | None) -> None:
    if size > MAX_BYTES:
        refuse_unread("too_large", f"it is past the limit of {MAX_BYTES:,} bytes (8 MiB)", file)


def _parse(text: str, file: str | None) -> Source:
    _check_size(len(text.encode(errors="replace")), file)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    try:
        data = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):  # as YAML, it is either read or refused with its line
        reader = YamlReader(file)
        looks_like_json = text.lstrip().startswith("{")  # where tabs may indent
        data = reader.read(re.sub(r"(?m)^\t+", " ", text) if looks_like_json else text)
        source = Source(text, data, file, reader.problems)
        source.lines = reader.lines
    else:
        source = Source(text, data, file, written=True)
    source.data = as_data(data, source)
    return source


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def as_data(value: Any, source: Source | None = None) -> Any:
    """A copy that is JSON and within the limits, however much of the original is shared."""
    values = size = 0

    def refuse(code: str, place: Place, message: str) -> NoReturn:
        raise refusal([(source or Source("", None)).problem(code, place, message)])

    def copy(item: Any, place: Place) -> Any:
        nonlocal values, size
        values, size = values + 1, size + (len(item) if isinstance(item, str) else 1)
        if values > MAX_VALUES or size > MAX_BYTES:
            refuse("too_large", (), f"it is past the limit of {MAX_VALUES:,} values or 8 MiB")
        if len(place) > MAX_DEPTH:
            refuse("too_large", place[:4], f"it is nested more than {MAX_DEPTH} levels deep")
        if type(item) is str and not NOT_TEXT.search(item):
            return item
        if isinstance(item, Mapping):
            if not all(isinstance(key, str) for key in item):
                refuse("not_json", place, "its keys must be text")
            return {copy(key, place): copy(part, (*place, key)) for key, part in item.items()}
        if isinstance(item, list | tuple):
            return [copy(part, (*place, index)) for index, part in enumerate(item)]
        if isinstance(item, Decimal) and is_float(item):
            return float(item)  # as the command line reads 19.90
        if fault := _fault(item):
            refuse("not_json", place, fault)
        return str.__str__(item) if isinstance(item, str) else item

    return copy(value, ())


def _fault(leaf: Any) -> str | None:
    if isinstance(leaf, str):
        return "it holds a NUL or a lone surrogate" if NOT_TEXT.search(leaf) else None
    if type(leaf) is float:
        return None if math.isfinite(leaf) else "a number must be finite"
    if type(leaf) is int:
        return None if leaf.bit_length() < 64 else "a whole number must fit 64 bits: quote it"
    return None if leaf is None or type(leaf) is bool else f"a {type(leaf).__name__} is not JSON"
