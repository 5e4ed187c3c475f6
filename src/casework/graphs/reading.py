"""Parses a YAML or JSON document within the size limits, and gives each problem its line."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import yaml
from yaml import events

from casework.errors import Invalid
from casework.graphs.records import Problem
from casework.graphs.values import NOT_TEXT, is_float

Document = str | Mapping[str, Any] | os.PathLike[str]
#: The keys and indexes that lead to a part of a document.
Place = tuple[str | int, ...]

MAX_BYTES = 8 * 1024 * 1024
_MAX_DEPTH = 64
_MAX_VALUES = 1_000_000
_MAX_ALIASED_VALUES = 200_000
_WORDS = {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
} | {"~": None, "": None}
# Narrower than YAML's: 007, 0x1F and 1_000 stay as they were typed.
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]+)?")
_SUFFIXES = (".yaml", ".yml", ".json")


def format_place(place: Place) -> str:
    """A long key is cut, since every problem beneath it repeats it."""
    return "".join(f"[{part}]" if type(part) is int else f".{part:.200}" for part in place)[1:]


def refusal(problems: Sequence[Problem]) -> Invalid:
    shown = "; ".join(map(str, problems[:5]))
    more = f"; and {len(problems) - 5:,} more" if len(problems) > 5 else ""
    return Invalid(f"the graph is not valid: {shown}{more}", problems=tuple(problems))


def _refuse_unparsed(
    code: str, message: str, file: str | None, line: int | None = None
) -> NoReturn:
    """For a document that cannot be parsed, so that the problem has no path."""
    raise refusal([Problem(code, message, "", line, file)])


@dataclass
class Source:
    """A parsed document, and the problems found in it so far."""

    text: str
    data: Any
    file: str | None = None
    problems: list[Problem] = field(default_factory=list)
    #: Whether `text` is JSON as the user wrote it. A mapping's text is generated, and has no lines.
    is_json: bool = False

    @property
    def name(self) -> str:
        return str(self.data["name"])

    @cached_property
    def lines(self) -> dict[Place, int]:
        """JSON is read by a faster parser, so its lines are found only once they are needed."""
        reader = _YamlReader(self.file)
        if self.is_json:
            with suppress(Invalid):
                reader.read(self.text.replace("\t", " "))
        return reader.lines

    def embedded_in(self, data: Any) -> "Source":
        """A larger document that holds this one. Its problems get the line numbers of this text."""
        whole = Source(self.text, data, self.file)
        whole.lines = self.lines
        return whole

    def problem(self, code: str, place: Place, message: str) -> Problem:
        known = (place[:length] for length in range(len(place), -1, -1))
        line = next((self.lines[part] for part in known if part in self.lines), None)
        return Problem(code, message, format_place(place), line, self.file)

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
        _refuse_unparsed(
            "syntax", "this is a file's name, and not its text: give it as a Path", None
        )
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
        _refuse_unparsed("unreadable", f"it cannot be read: {error.strerror}", str(path))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        _refuse_unparsed("syntax", "it is not UTF-8 text: save it as UTF-8", str(path), line)


def _check_size(size: int, file: str | None) -> None:
    if size > MAX_BYTES:
        _refuse_unparsed("too_large", f"it is past the limit of {MAX_BYTES:,} bytes (8 MiB)", file)


def _parse(text: str, file: str | None) -> Source:
    _check_size(len(text.encode(errors="replace")), file)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    try:
        data = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):  # the YAML parser reads it, or gives the error's line
        reader = _YamlReader(file)
        looks_like_json = text.lstrip().startswith("{")  # where tabs may indent
        data = reader.read(re.sub(r"(?m)^\t+", " ", text) if looks_like_json else text)
        source = Source(text, data, file, reader.problems)
        source.lines = reader.lines
    else:
        source = Source(text, data, file, is_json=True)
    source.data = as_data(data, source)
    return source


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def as_data(value: Any, source: Source | None = None) -> Any:
    """A deep copy as JSON data, within the limits. A shared part counts each time it occurs."""
    values = size = 0

    def refuse(code: str, place: Place, message: str) -> NoReturn:
        raise refusal([(source or Source("", None)).problem(code, place, message)])

    def copy(item: Any, place: Place) -> Any:
        nonlocal values, size
        values, size = values + 1, size + (len(item) if isinstance(item, str) else 1)
        if values > _MAX_VALUES or size > MAX_BYTES:
            refuse("too_large", (), f"it is past the limit of {_MAX_VALUES:,} values or 8 MiB")
        if len(place) > _MAX_DEPTH:
            refuse("too_large", place[:4], f"it is nested more than {_MAX_DEPTH} levels deep")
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


class _YamlReader:
    """Builds data from the parser's events, to see repeated keys and to count what aliases add."""

    def __init__(self, file: str | None) -> None:
        self.lines: dict[Place, int] = {}
        self.problems: list[Problem] = []
        self._file = file
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = self._aliased = 0
        self._events: Iterator[Any] = iter(())

    def read(self, text: str) -> Any:
        content = text.encode(errors="surrogatepass")  # for the parser to refuse, with its place
        self._events = iter(yaml.CBaseLoader(content).get_event, None)
        documents = []
        try:
            for event in self._events:
                if isinstance(event, events.DocumentStartEvent):
                    documents.append(self._value(next(self._events), ()))
                    if len(documents) > 1 and documents.pop() is not None:
                        self._refuse("syntax", "a file holds one graph, and this has more", event)
        except yaml.YAMLError as error:
            self._refuse_syntax(error, content)
        return documents[0] if documents else None

    def _refuse_syntax(self, error: Exception, content: bytes) -> NoReturn:
        mark = getattr(error, "problem_mark", None)
        line = mark.line if mark else content.count(b"\n", 0, getattr(error, "position", 0))
        before, own, *_ = [*(b"\n" + content).splitlines()[line : line + 2], b"", b""]
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        if re.match(rb" *\t", own):
            cause = "this line is indented with a tab: use spaces"
        elif "\xa0".encode() in before + own:
            cause += ": this line or the one before has a no-break space, which is no space to YAML"
        elif "anchor" in (getattr(error, "context", None) or ""):
            cause = "an anchor's name may hold only ASCII letters, digits, _ and -"
        _refuse_unparsed("syntax", cause, self._file, line + 1)

    def _refuse(self, code: str, message: str, event: Any) -> NoReturn:
        _refuse_unparsed(code, message, self._file, event.start_mark.line + 1)

    def _value(self, event: Any, place: Place) -> Any:
        self.lines.setdefault(place, event.start_mark.line + 1)
        if isinstance(event, events.AliasEvent):
            return self._alias(event)
        if len(place) > _MAX_DEPTH:
            self._refuse("too_large", f"it is nested more than {_MAX_DEPTH} levels deep", event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._refuse("syntax", "tags are not supported: quote text that starts with !", event)
        before, self._values = self._values, self._values + 1
        if self._values > _MAX_VALUES:
            self._refuse("too_large", f"it is past the limit of {_MAX_VALUES:,} values", event)
        value: Any
        if isinstance(event, events.ScalarEvent):
            value = event.value if event.style or event.tag else _scalar(event.value)
        elif isinstance(event, events.SequenceStartEvent):
            value = [self._value(item, (*place, at)) for at, item in enumerate(self._inside())]
        else:
            value = self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _inside(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield event

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            self._refuse("syntax", f"*{event.anchor} names no anchor that ends before it", event)
        value, values = self._anchors[event.anchor]
        self._values, self._aliased = self._values + values, self._aliased + values
        if self._aliased > _MAX_ALIASED_VALUES:
            limit = f"its aliases expand to more than {_MAX_ALIASED_VALUES:,} values"
            self._refuse("too_large", limit, event)
        return value

    def _mapping(self, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._inside():
            line = event.start_mark.line + 1
            if not isinstance(event, events.ScalarEvent):
                self._refuse(
                    "syntax", "a key must be text: quote an expression with { in it", event
                )
            inner = (*place, event.value)
            if event.value in own:
                message = f"this key is also on line {self.lines[inner]}"
                self.problems.append(
                    Problem("repeated_key", message, format_place(inner), line, self._file)
                )
            self.lines.setdefault(inner, line)
            own.setdefault(event.value, self._value(next(self._events), inner))
        merged = own.get("<<")
        for base in merged if isinstance(merged, list) else [merged]:
            if isinstance(base, dict):
                own.pop("<<", None)
                own |= {key: value for key, value in base.items() if key not in own}
        return own


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    number = _NUMBER.fullmatch(text) if len(text) < 400 else None
    if number is None:
        return text
    return float(text) if any(number.groups()) else int(text)
