"""Matching a requested name to a column of the header."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher

# Codes of ISO 4217 that are no common word.
_CODES = (
    "aed afn amd aoa ars aud azn bam bdt bgn bhd bnd bob brl bwp byn cad cdf chf clp cny cop crc"
    " czk dkk dop dzd egp etb eur fjd gbp gel ghs gtq hkd hnl huf idr ils inr iqd irr isk jmd jod"
    " jpy kes khr krw kwd kzt lbp lkr mad mdl mkd mmk mnt mur mxn myr mzn nad ngn nok npr nzd omr"
    " pen php pkr pln pyg qar ron rsd rub rwf sar sek sgd thb tnd try ttd twd tzs uah ugx usd uyu"
    " uzs ves vnd xaf xcd xof xpf zar zmw"
)
CURRENCY = rf"(?:[a-z]{{0,2}}\$|[€£¥₹]|euros?|dollars?|{_CODES.replace(' ', '|')})"
#: Remarks that leave a cell's meaning as it is. Cents, thousands and per cent do not.
_HARMLESS = re.compile(
    rf"(in )?({CURRENCY}|kg|g|t|lbs?|oz|km|cm|mm|mi|ft|l|ml|kwh|h|hours|min|minutes|s|sec|seconds"
    r"|days|weeks|months|years|pcs|pieces|units)|optional|required|[dmyjt]{2,4}([-/.][dmyjt]{2,4}){2}"
)
_SCALE = rf"(?:%|percent|cents?|ct|pence|thousands|millions|[kmt]{CURRENCY})"
_REMARKED = re.compile(
    r"(.+?) ?[(\[]([^()\[\]]*)[)\]]"
    rf"|(.+?)(?:[ ,/-]+(?:in )?|(?=[$€£¥₹%]))({CURRENCY}|{_SCALE})"
)
_PREFIXED = re.compile(rf"[(\[]?({CURRENCY}|%)[)\]]? (.+)")
#: Other codes can be a name's first word, as in "Pen name".
_SURE_PREFIX = re.compile("[$€£¥₹]|eur|usd|gbp|chf|jpy")
_LONGEST = 200
_MOST_REMARKS = 3
#: Takes "amonut" for "amount", and not "account".
_ALIKE = 0.8
_DIGITS = re.compile(r"\d+")


def plain_name(header: str) -> str:
    """`Due Date` as `due_date`."""
    return "_".join(unicodedata.normalize("NFC", header).lower().split())


def likeness(name: str) -> str:
    return re.sub(r"[-_()\[\]*:.]", "", plain_name(name))


def _peeled(header: str) -> Iterator[tuple[str, bool]]:
    """`Fee (EUR) (net)` as `feeeur`, then `fee`, each with whether all it lost was harmless."""
    rest, harmless = unicodedata.normalize("NFKC", _spaced(header)).replace("_", " "), True
    for _ in range(_MOST_REMARKS if len(rest) <= _LONGEST else 0):
        rest = rest.strip("*: ")
        if match := _REMARKED.fullmatch(rest):
            rest, remark = match[1] or match[3], match[2] or match[4] or ""
            harmless &= bool(_HARMLESS.fullmatch(remark.strip()))
        elif match := _PREFIXED.fullmatch(rest):
            rest = match[2]
            harmless &= bool(_SURE_PREFIX.fullmatch(match[1]))
        else:
            return
        yield likeness(rest), harmless


class Header:
    def __init__(self, cells: Sequence[str]) -> None:
        self.cells = [cell.strip() for cell in cells]
        self._exact: defaultdict[str, list[int]] = defaultdict(list)
        #: By name and column: whether its remarks are harmless, and its fuller names.
        self._remarked: defaultdict[str, dict[int, tuple[bool, set[str]]]] = defaultdict(dict)
        for index, cell in enumerate(self.cells):
            if cell:
                self._exact[likeness(cell)].append(index)
            fuller = {likeness(cell)}
            for name, harmless in _peeled(cell):
                self._remarked[name][index] = harmless, fuller
                fuller = fuller | {name}

    def names(self) -> list[str]:
        """Each once: columns that share a name are numbered."""
        names = [plain_name(cell) for cell in self.cells]
        counts, numbers = Counter(names), Counter[str]()
        for index, name in enumerate(names):
            while name and counts[name] > 1 and names[index] in counts:
                numbers[name] += 1
                names[index] = f"{name}_{numbers[name]}"
        return names

    def mentions(self, name: str) -> bool:
        return likeness(name) in self._exact or likeness(name) in self._remarked

    def find(self, name: str, others: Collection[str] = ()) -> int | None:
        """Raises `ValueError` if it is not clear. A column named as one of `others` is theirs."""
        if exact := self._exact.get(likeness(name)):
            if len(exact) > 1:
                # Marks that are ignored otherwise may be all that tells two apart.
                exact = [
                    each for each in exact if _marks(self.cells[each]) == _marks(name)
                ] or exact
            if len(exact) > 1:
                raise ValueError(f"{len(exact)} columns are named {plain_name(name)!r}: rename one")
            return exact[0]
        taken = set(map(likeness, others))
        found = {
            index: harmless
            for index, (harmless, fuller) in self._remarked.get(likeness(name), {}).items()
            if not fuller & taken
        }
        if len(found) > 1 or not all(found.values()):
            listed = " or ".join(repr(self.cells[index]) for index in found)
            raise ValueError(
                f"it is not clear that {listed:.500} holds {name!r} as it is wanted:"
                f" name the column {name!r} if it does, and something else if it does not"
            )
        return next(iter(found), None)


def resembles(header: str, name: str, *, as_word: bool) -> bool:
    """Whether it is the name misspelt or in the plural or, if `as_word`, with further words."""
    if len(header) > _LONGEST:
        return False
    wanted = _folded(likeness(name))
    for each in map(_folded, (likeness(header), *(rest for rest, _ in _peeled(header)))):
        if _DIGITS.findall(each) != _DIGITS.findall(wanted):  # as in address_1 and address_2
            continue
        if SequenceMatcher(None, each, wanted).ratio() >= _ALIKE:
            return True
    words, part = (" ".join(map(_stem, _words(each))) for each in (header, name))
    return words == part or (as_word and f" {part} " in f" {words} ")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", _folded(_spaced(name)))


def _spaced(name: str) -> str:
    return plain_name(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))


def _folded(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.casefold())
    return "".join(each for each in letters if not unicodedata.combining(each))


def _stem(word: str) -> str:
    """The same for an English noun and its plural."""
    return re.sub("(?<=..)(ies|es|s|e|y)$", "", word)


def _marks(name: str) -> list[str]:
    return re.findall(r"[()\[\]*:.]", name)
