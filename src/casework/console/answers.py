"""The form of a graph's input gate, made from the JSON Schema of its answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from casework.codec import values
from casework.console import outlines
from casework.console.forms import read_json, read_number


@dataclass(frozen=True)
class Question:
    name: str
    #: The property that it asks for, or `None` for the whole answer.
    member: str | None
    schema: dict[str, Any]

    @property
    def label(self) -> str:
        return str(self.schema.get("title") or self.member or "Answer")

    @property
    def choices(self) -> list[tuple[str, str]]:
        """Each choice as a pair: its JSON, and its label."""
        if self.schema.get("type") == "boolean":
            return [("true", "Yes"), ("false", "No")]
        listed = self.schema.get("enum", ())
        return [(values.to_json(each), outlines.spell(each)) for each in listed]

    @property
    def is_json(self) -> bool:
        plain = self.schema.get("type") in ("string", "number", "integer")
        return bool(self.choices) or not plain

    def read(self, typed: str) -> Any:
        if self.is_json:
            return read_json(typed, self.label)
        if self.schema["type"] == "string":
            return typed
        number = read_number(typed, self.label)
        return int(number) if number == number.to_integral_value() else float(number)


def questions(schema: dict[str, Any]) -> list[Question]:
    members = schema.get("properties", {})
    if not members or not members.keys() >= set(schema.get("required", ())):
        return [Question("answer", None, schema)]
    return [
        Question(f"answer-{number}", member, each if isinstance(each, dict) else {})
        for number, (member, each) in enumerate(members.items())
    ]


def answer(schema: dict[str, Any], form: Mapping[str, str]) -> Any:
    """Blank fields are left out. The library checks the rest against the schema."""
    asked = questions(schema)
    given = {
        question.member: question.read(typed)
        for question in asked
        if (typed := form.get(question.name, "")).strip()
    }
    return given.get(None) if asked[0].member is None else given
