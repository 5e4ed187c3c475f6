"""A form made from a JSON Schema: for a graph's input gate, or for the result of a repair."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from casework.codec import values
from casework.console import outlines
from casework.console.forms import read_json, read_number
from casework.errors import Invalid

#: Stands for the union of a number and text, which is the schema of a `Decimal`.
_DECIMAL = "decimal"
_EXAMPLES = {"date": "such as 2030-01-31", "date-time": "such as 2030-01-31T09:00:00Z"}


@dataclass(frozen=True)
class Question:
    name: str
    #: The property that it asks for, or `None` for the whole answer.
    member: str | None
    schema: dict[str, Any]
    #: What the whole is called.
    whole: str = "Answer"

    @property
    def label(self) -> str:
        return str(self.schema.get("title") or self.member or self.whole)

    @property
    def choices(self) -> list[tuple[str, str]]:
        """Each choice as a pair: its JSON, and its label."""
        if self.schema.get("type") == "boolean":
            return [("true", "Yes"), ("false", "No")]
        listed = self.schema.get("enum", ())
        return [(values.to_json(each), outlines.spell(each)) for each in listed]

    @property
    def hint(self) -> str:
        if self.is_json:
            return "" if self.choices else "as JSON"
        return _EXAMPLES.get(str(self.schema.get("format")), "")

    @property
    def is_json(self) -> bool:
        plain = self.schema.get("type") in ("string", "number", "integer", _DECIMAL)
        return bool(self.choices) or not plain

    def read(self, typed: str) -> Any:
        if self.is_json:
            return read_json(typed, self.label)
        if self.schema["type"] == "string":
            return typed
        if self.schema["type"] == _DECIMAL:
            with suppress(Invalid):
                return values.from_json(f"{read_number(typed, self.label):f}")
            return typed  # the schema allows text too, and the library has the last word
        number = read_number(typed, self.label)
        return int(number) if number == number.to_integral_value() else float(number)


def _simplest(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    """Follows a local reference. Of a union with null or a `Decimal`, takes what one can type."""
    if not isinstance(schema, dict):
        return {}
    if (reference := schema.get("$ref", "")).startswith("#/$defs/"):
        found = root.get("$defs", {}).get(reference.removeprefix("#/$defs/"))
        return {**found, "title": schema.get("title")} if isinstance(found, dict) else schema
    kinds = {str(each.get("type")): each for each in schema.get("anyOf", ()) if type(each) is dict}
    if len(kinds) == len(schema.get("anyOf", ())):
        if kinds.keys() - {"null"} == {"number", "string"}:
            return {**schema, "type": _DECIMAL}
        if kinds.pop("null", None) and len(kinds) == 1:
            return {**schema, **_simplest(kinds.popitem()[1], root)}
    return schema


def questions(schema: dict[str, Any], whole: str = "Answer") -> list[Question]:
    root, schema = schema, _simplest(schema, schema)
    members = schema.get("properties", {})
    if not members or not members.keys() >= set(schema.get("required", ())):
        return [Question("answer", None, schema, whole)]
    return [
        Question(f"answer-{number}", member, _simplest(each, root))
        for number, (member, each) in enumerate(members.items())
    ]


def answer(schema: dict[str, Any], form: Mapping[str, str], whole: str = "Answer") -> Any:
    """Blank fields are left out. The library checks the rest against the schema."""
    asked = questions(schema, whole)
    given = {
        question.member: question.read(typed)
        for question in asked
        if (typed := form.get(question.name, "")).strip()
    }
    return given.get(None) if asked[0].member is None else given
