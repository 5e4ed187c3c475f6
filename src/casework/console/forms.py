"""Numbers and JSON as a person has typed them into a form or an address."""

import re
from decimal import Decimal
from typing import Any

from casework.codec import values
from casework.errors import Invalid

# "1,250" is a thousand times more in one country than in another. "1,250.00" is clear.
_NUMBER = re.compile(r"[+-]?(\d{1,100}(\.\d*)?|\.\d+|\d{1,3}(,\d{3}){1,32}\.\d+)", re.ASCII)


def read_number(typed: str, what: str) -> Decimal:
    if not _NUMBER.fullmatch(typed.strip()):
        raise Invalid(f"{what} must be a number such as 1250 or 1,250.50")
    return Decimal(typed.strip().replace(",", ""))


def whole_number(text: str | None, what: str) -> int | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,18}", text):
        raise Invalid(f"{what} must be a whole number")
    return None if text is None else int(text)


def read_json(typed: str, what: str) -> Any:
    try:
        return values.from_json(typed)
    except ValueError as error:
        raise Invalid(f"{what}: {error}") from None
