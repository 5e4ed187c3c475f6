"""Detecting rows of totals. Run as an item, one would pay everything a second time."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from math import gcd, isqrt

from casework.names import check_choice
from casework.tabular import numbers
from casework.tabular.headers import CURRENCY
from casework.tabular.records import Row
from casework.tabular.sources import Source

_WORD = (
    "(?:(?:grand|sub|sous)[- ]?)?(?:total[eist]?|totaal|totaux|totales|sum|summa|suma|soma|somme)"
    "|[a-zäöü]*summen?|insgesamt|(?:gesamt|total)(?:betrag|ergebnis)?|ergebnis|eindtotaal"
    "|i alt|yhteensä|razem|celkem|spolu|összesen|ukupno|toplam|jumlah|итого|всего|разом|σύνολο"
    "|المجموع|[合总總小][计計]|総計|합계|총계|[σ∑]"  # noqa: RUF001
)
_LABEL = re.compile(rf"(?i)\W*(?:{_WORD})(?: ?[(\[].*| (?:in )?{CURRENCY})?\W*")
#: Also a name such as "Total Energies", so this counts only at the end or beside a sum.
_LOOSE_LABEL = re.compile(rf"{_LABEL.pattern}|\W*(?:{_WORD})[ :,].*|.* (?:{_WORD})\W*")
_LONGEST_LABEL = 100
_FEWEST_ROWS = 3
#: Against a sum's being chance: the odds that suffice alone, and beside a gap in the row.
_LONG_ODDS, _SHORT_ODDS = 1000, 20
_PLACES = 6
_DIGIT = re.compile(r"\d")

#: By column and decimal mark, since a sum may be all that shows how its numbers are meant.
_Amounts = dict[tuple[str, str], Decimal]


def check_policy(totals: str | None) -> None:
    if totals is not None:
        check_choice(totals, ("skip", "keep"), "totals")


def to_skip(file: Source, found: Iterable[tuple[int, str]], policy: str | None) -> set[int]:
    """The numbers of the rows to leave out. With no policy, the first one refuses the file."""
    skipped = set()
    for number, why in () if policy == "keep" else found:
        if policy is None:
            raise file.problem(
                number,
                f"it looks like a row of totals, since {why}: give --skip-totals to leave it"
                " out, or --keep-totals to take it as any other row",
            )
        skipped.add(number)
    return skipped


def label_of(row: Row, key: str, *, loosely: bool = True) -> str | None:
    """A label stands in the key's place, or anywhere in a row that has no key."""
    places = [row.cells[key]] if row.cells[key] else row.cells.values()
    return _label_among(places, _LOOSE_LABEL if loosely else _LABEL)


def _label_among(texts: Iterable[str], pattern: re.Pattern[str]) -> str | None:
    labels = (text for text in texts if len(text) <= _LONGEST_LABEL and pattern.fullmatch(text))
    return next((f"it is labelled {text!r}" for text in labels), None)


def find(rows: Iterable[Row], key: str, columns: Collection[str]) -> Iterator[tuple[int, str]]:
    """Each such row's number, with the reason. `columns` are those that may hold sums."""
    whole, group, habits, previous = _Sums(), _Sums(), _Habits(key), 0
    #: Rows that are totals if no ordinary one follows.
    tail: list[tuple[int, str]] = []
    #: The latest sum of all rows, and what has been added to it since, as tax is to a net amount.
    net: tuple[tuple[int, str], _Sums] | None = None
    #: Whether a sum with an unknown label has been found among the items.
    has_subtotals = False
    top = _Top(key)
    for row in rows:
        amounts, label = _amounts(row, columns), label_of(row, key)
        # Beside a key, the first cell is more often a name, so it takes more to believe it.
        first = [next(filter(None, row.cells.values()), "")]
        hint = _label_among(first, _LOOSE_LABEL)
        has_gap = habits.has_gap(row)
        is_odd = habits.has_odd_key(row) or (has_gap and has_subtotals)
        fewest = 1 if label or (is_odd and has_subtotals) else 2 if hint else _FEWEST_ROWS
        of_all = whole.made_by(amounts, fewest)
        summed = of_all or group.made_by(amounts, fewest)
        label = label or (hint if summed else _label_among(first, _LABEL))
        if summed:
            needed = 0 if is_odd else _SHORT_ODDS if has_gap else _LONG_ODDS
            is_sure = (whole if of_all else group).odds(amounts) >= needed
        else:  # taken for an item, the subtotal of two rows would hide all the later ones too
            needed = _SHORT_ODDS if is_odd else _LONG_ODDS
            is_sure = (is_odd or has_subtotals) and group.odds(amounts, 2) >= needed
        if is_sure and not label and (summed := summed or group.made_by(amounts, 2)):
            label, has_subtotals = f"its {summed} is the sum of the rows above", True
        if label and (summed or label_of(row, key, loosely=False)):
            yield from () if of_all else tail  # what a total counts is an item
            yield row.number, label
            group, tail, net = _Sums(), [], None
            continue
        if label or summed:
            tail.append((row.number, label or f"its {summed} is the sum of the rows above"))
            net = (tail[-1], _Sums()) if of_all else net
        elif net and (gross := net[1].made_by(amounts, 2)):
            tail = [net[0], (row.number, f"its {gross} adds the rows after a sum to that sum")]
        elif amounts or not whole.rows:  # else it is a footer, such as the date of the export
            tail.clear()
        if row.number > previous + 1:
            group = _Sums()
        previous = row.number
        whole.add(amounts)
        group.add(amounts)
        if amounts:
            habits.add(row)
            top.add(row, amounts)
        if net:
            net[1].add(amounts)
    yield from top.as_total()
    yield from tail


def _amounts(row: Row, columns: Collection[str]) -> _Amounts:
    found: _Amounts = {}
    for column in () if row.flaw else columns:
        meanings = numbers.meanings(row.cells[column], row.info.get(column))
        found.update(((column, mark), number) for mark, number in meanings.items())
    return found


class _Habits:
    """What all the items so far have in common. A sum that breaks with that is no item."""

    def __init__(self, key: str) -> None:
        self._key, self._keys_have_digits = key, True
        self._filled: list[str] | None = None

    def add(self, row: Row) -> None:
        self._keys_have_digits &= bool(_DIGIT.search(row.cells[self._key]))
        columns = row.cells if self._filled is None else self._filled
        self._filled = [column for column in columns if row.cells[column]]

    def has_odd_key(self, row: Row) -> bool:
        return self._keys_have_digits and not _DIGIT.search(row.cells[self._key])

    def has_gap(self, row: Row) -> bool:
        return not all(row.cells[column] for column in self._filled or ())


class _Top:
    """The first item, which may prove to be the total of all the others."""

    def __init__(self, key: str) -> None:
        self._key, self._below = key, _Sums()
        self._first: tuple[Row, _Amounts] | None = None

    def add(self, row: Row, amounts: _Amounts) -> None:
        if self._first:
            self._below.add(amounts)
        else:
            self._first = row, amounts

    def as_total(self) -> Iterator[tuple[int, str]]:
        if self._first:
            row, amounts = self._first
            summed = self._below.made_by(amounts, _FEWEST_ROWS)
            if summed and (label_of(row, self._key) or self._below.odds(amounts) >= _LONG_ODDS):
                yield row.number, f"its {summed} is the sum of the rows below"


class _Sums:
    def __init__(self) -> None:
        self.rows = 0
        self._sums: _Amounts = defaultdict(Decimal)
        self._terms = Counter[tuple[str, str]]()
        #: What all the terms are multiples of, such as a price or a round hundred.
        self._steps = Counter[tuple[str, str]]()
        #: The terms since the sum was last zero, as a ledger's is after each booking, without
        #: those that the next row has reversed.
        self._open_terms = Counter[tuple[str, str]]()
        self._last: _Amounts = {}

    def add(self, amounts: _Amounts) -> None:
        self.rows += bool(amounts)
        for place, number in amounts.items():
            self._sums[place] += number
            self._terms[place] += bool(number)
            is_reversal = number and self._last.pop(place, None) == -number
            self._open_terms[place] += -1 if is_reversal else bool(number)
            if number and not is_reversal:
                self._last[place] = number
            if not self._sums[place]:
                self._open_terms[place] = 0
            self._steps[place] = gcd(self._steps[place], int(number.scaleb(_PLACES)))

    def made_by(self, amounts: _Amounts, fewest: int) -> str | None:
        """A column in which the row has the sum of at least so many rows."""
        if self.rows < fewest:
            return None
        fitting = [place for place, number in amounts.items() if self._is_sum(place, number)]
        # One fee among zeros is repeated by chance, so then all the row's numbers must be sums.
        throughout = {column for column, _ in fitting} == {column for column, _ in amounts}
        sure = (each for each in fitting if throughout or self._terms[each] >= fewest)
        return next((each[0] for each in sure if amounts[each]), None)

    def odds(self, amounts: _Amounts, fewest: int = _FEWEST_ROWS) -> Decimal:
        """How many other numbers an item could have had in place of its most telling sum."""
        best = Decimal(0)
        for place, number in amounts.items():
            if self._open_terms[place] >= fewest and self._is_sum(place, number):
                step = Decimal(self._steps[place] or 1).scaleb(-_PLACES)
                best = max(best, abs(number) / max(step, 4 * abs(self._sums[place] - number)))
        return best

    def _is_sum(self, place: tuple[str, str], number: Decimal) -> bool:
        # A spreadsheet adds before it rounds, so its total can be a cent or so off.
        exponent = int(number.as_tuple().exponent)
        slack = Decimal(isqrt(self._terms[place])).scaleb(exponent) if exponent <= -2 else 0
        return abs(self._sums[place] - number) <= min(slack, abs(number) / 500)
