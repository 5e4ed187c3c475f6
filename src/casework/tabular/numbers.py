"""Numbers with a decimal point or a decimal comma."""

import re
from decimal import Decimal

from casework.names import check_choice
from casework.tabular.conventions import Convention
from casework.tabular.records import CellInfo

_CURRENCY = re.compile(r"[$€£¥₹]")


def _pattern(mark: str, grouping: str) -> re.Pattern[str]:
    # Groups of two are India's: 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}\s'\u2019]\d{{2,3}})*[{grouping}\s'\u2019]\d{{3}}"
    return re.compile(rf"(?=[{mark}]?\d)({grouped}|\d*)(?:[{mark}](\d*))?([eE][+-]?\d{{1,3}})?")


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_FULL_WIDTH = {code + 0xFEE0: code for code in b"+,-.0123456789"}
_LONGEST = 200


class Numbers:
    def __init__(self, decimal: str | None) -> None:
        if decimal is not None:
            check_choice(decimal, _PATTERNS, "--decimal")
        self._convention = Convention(decimal, "give --decimal point or --decimal comma")
        self._currencies: dict[str, set[str]] = {}

    def observe(self, column: str, text: str, info: CellInfo | None = None) -> None:
        self._convention.observe(meanings(text, info))
        signs = [info.currency] if info and info.currency else _CURRENCY.findall(text)
        self._currencies.setdefault(column, set()).update(signs)

    def read(self, column: str, text: str, info: CellInfo | None = None) -> Decimal:
        if len(signs := self._currencies.get(column, ())) > 1:
            raise ValueError(f"the column mixes the currencies {' and '.join(sorted(signs))}")
        return self._convention.choose(text, meanings(text, info), "a number")


def meanings(text: str, info: CellInfo | None = None) -> dict[str, Decimal]:
    """The cell's number under each decimal mark that can read it."""
    if info:
        return {} if info.number is None else dict.fromkeys(_PATTERNS, info.number)
    if len(text) > _LONGEST:
        return {}
    text = text.translate(_FULL_WIDTH)
    text = _CURRENCY.sub("", text, count=1).replace("\u2212", "-").strip()
    negative = re.fullmatch(r"-(.*)|(.*)-|\((.*)\)", text)
    digits = "".join(filter(None, negative.groups())) if negative else text.removeprefix("+")
    found = {}
    for convention, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(digits.strip()):
            whole, fraction, exponent = match.groups("")
            sign, whole = "-" if negative else "", re.sub(r"\D", "", whole)
            found[convention] = Decimal(f"{sign}{whole}.{fraction}{exponent}")
    return found
