"""A proposal as form fields, and the amendment that a person's edits make of it."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from itertools import islice
from typing import Any

from casework.codec import secrets, shapes, values
from casework.console import outlines, wording
from casework.console.forms import read_json, read_number
from casework.errors import Invalid

_MOST_FIELDS = 60


@dataclass(frozen=True)
class Field:
    name: str
    path: outlines.Path
    original: Any
    is_json: bool

    @property
    def label(self) -> str:
        return outlines.label(self.path) or "Proposal"

    @property
    def text(self) -> str:
        """What a browser sends back if nobody touches the field."""
        if shapes.is_secret(type(self.original)) and not self.is_json:
            return secrets.MASK
        if self.is_json:
            return wording.visible(values.to_json(self.original, ensure_ascii=False, indent=2))
        return wording.visible(re.sub(r"\r\n?", "\n", outlines.spell(self.original)))

    def read(self, typed: str) -> Any:
        kind = type(self.original)
        if self.is_json:
            return read_json(typed, self.label)
        if kind is str or shapes.is_secret(kind):
            return typed
        if kind in (date, datetime):
            return self._read_time(typed.strip())
        number = read_number(typed, self.label)
        if kind is int and number == number.to_integral_value():
            return int(number)
        return number if kind is Decimal else float(number)

    def _read_time(self, typed: str) -> date:
        wrong = Invalid(f"{self.label} must be written like {self.text}")
        try:
            found: date = type(self.original).fromisoformat(typed)
        except ValueError:
            raise wrong from None
        if isinstance(found, datetime) and self.original.tzinfo and not found.tzinfo:
            raise wrong
        return found


def fields(proposal: Any, *, as_json: bool) -> list[Field]:
    found = list(islice(outlines.leaves(proposal), _MOST_FIELDS + 1))
    if as_json or len(found) > _MOST_FIELDS:
        return [Field("proposal", (), proposal, True)]
    from pydantic import SecretBytes, SecretStr

    plain = (str, int, float, Decimal, date, datetime, SecretStr, SecretBytes)
    return [
        Field(f"field-{number}", path, leaf, type(leaf) not in plain)
        for number, (path, leaf) in enumerate(found)
    ]


def amended(proposal: Any, form: Mapping[str, str], *, as_json: bool) -> Any:
    """`None` if nothing was changed. What was not touched keeps its exact value and type."""
    root, changed = [copy.deepcopy(proposal)], False
    for field in fields(proposal, as_json=as_json):
        if (typed := form.get(field.name, field.text)) != field.text:
            holder: Any = root
            *way, last = (0, *field.path)
            for key in way:
                holder = holder[key]
            holder[last], changed = field.read(typed), True
    if changed and root[0] is None:  # None means no amendment, so it would approve the original
        raise Invalid("a proposal cannot be amended to nothing: deny it instead")
    return root[0] if changed else None
