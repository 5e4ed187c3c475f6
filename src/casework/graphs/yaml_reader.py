"""YAML as JSON data, with the line of each of its parts."""

import re
from collections.abc import Iterator
from typing import Any, NoReturn

import yaml
from yaml import events

from casework.graphs.problems import Place, refuse_unread, spell
from casework.graphs.records import Problem

MAX_DEPTH = 64
MAX_VALUES = 1_000_000
_MAX_ALIASED_VALUES = 200_000
_WORDS = {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
} | {"~": None, "": None}
# Narrower than YAML's: 007, 0x1F and 1_000 stay as they were typed.
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]+)?")


class YamlReader:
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
        refuse_unread("syntax", cause, self._file, line + 1)

    def _refuse(self, code: str, message: str, event: Any) -> NoReturn:
        refuse_unread(code, message, self._file, event.start_mark.line + 1)

    def _value(self, event: Any, place: Place) -> Any:
        self.lines.setdefault(place, event.start_mark.line + 1)
        if isinstance(event, events.AliasEvent):
            return self._alias(event)
        if len(place) > MAX_DEPTH:
            self._refuse("too_large", f"it is nested more than {MAX_DEPTH} levels deep", event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._refuse("syntax", "tags are not supported: quote text that starts with !", event)
        before, self._values = self._values, self._values + 1
        if self._values > MAX_VALUES:
            self._refuse("too_large", f"it is past the limit of {MAX_VALUES:,} values", event)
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
            if not isinstance(event, events.ScalarEvent):
                self._refuse(
                    "syntax", "a key must be text: quote an expression with { in it", event
                )
            inner, line = (*place, event.value), event.start_mark.line + 1
            if event.value in own:
                message = f"this key is also on line {self.lines[inner]}"
                self.problems.append(
                    Problem("repeated_key", message, spell(inner), line, self._file)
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
