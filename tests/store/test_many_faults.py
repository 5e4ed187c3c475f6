"""An input with a fault in each of its many members is refused at the first few."""

from dataclasses import dataclass
from typing import Annotated

import jsonschema
import pydantic
import pytest

from casework import App, Invalid
from casework.codec import Shape, fitting, rules

MANY = 5000
seen = []


def note(value):
    seen.append(value)
    return value


@dataclass
class Line:
    sku: str
    quantity: int


Counted = Annotated[Line, pydantic.BeforeValidator(note)]


class Order(pydantic.BaseModel):
    lines: list[Counted]


@pydantic.dataclasses.dataclass
class Basket:
    orders: dict[str, Order]


EMPTY = [{}] * MANY


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (list[Counted], EMPTY),
        (tuple[Counted, ...] | None, EMPTY),
        (dict[str, Counted], {str(n): {} for n in range(MANY)}),
        (Order, {"lines": EMPTY}),
        (Basket, {"orders": {"a": {"lines": EMPTY}}}),
    ],
)
async def test_an_annotation_stops_at_the_first_bad_member(sqlite_db, annotation, value):
    async def order(ctx, lines): ...

    order.__annotations__["lines"] = annotation
    app = App(sqlite_db)
    app.workflow(order)
    seen.clear()
    with pytest.raises(Invalid, match=r"0\.sku: Field required"):
        await app.start(order, value)
    assert len(seen) == 1


def test_an_amendment_stops_at_the_first_bad_member():
    with pytest.raises(pydantic.ValidationError) as caught:
        rules.checker(list[int]).validate_python(EMPTY)
    assert caught.value.error_count() == 1


@pytest.mark.parametrize("fit", [fitting.fit_schema, fitting.fit_untrusted])
@pytest.mark.parametrize("annotation", [list[Line], list[Line] | None])
def test_a_stored_schema_stops_after_a_few(monkeypatch, fit, annotation):
    made, init = [], jsonschema.ValidationError.__init__

    def counting(self, *arguments, **options):
        made.append(None)
        init(self, *arguments, **options)

    monkeypatch.setattr(jsonschema.ValidationError, "__init__", counting)
    with pytest.raises(Invalid, match="does not fit its schema"):
        fit(EMPTY, Shape(annotation).json_schema(), "the input")
    assert 0 < len(made) < 100


def test_giving_up_quotes_no_password_and_misses_none():
    @dataclass
    class Login:
        password: pydantic.SecretStr
        port: int

    schema = Shape(list[Login] | None).json_schema()
    with pytest.raises(Invalid) as caught:
        fitting.fit_schema([{"password": "hunter2", "port": "x"}] * 50, schema, "the input")
    assert "hunter2" not in str(caught.value)
    tree = fitting.fit_schema([{"password": "hunter2", "port": 1}] * 50, schema, "the input")
    assert not any(isinstance(each["password"], str) for each in tree)
