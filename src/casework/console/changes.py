"""What an amendment changes, as a person is shown it before it is final."""

from typing import Any, NamedTuple

from casework.codec import values
from casework.console import outlines, wording

_ABSENT = object()
_SURPRISING = 10


class Change(NamedTuple):
    label: str
    old: str
    new: str
    warning: str | None

    def __str__(self) -> str:
        return f"{self.label}: {self.old} → {self.new}"


def between(before: Any, after: Any) -> list[Change]:
    old, new = dict(outlines.leaves(before)), dict(outlines.leaves(after))
    found = []
    for path in old | new:
        was, now = old.get(path, _ABSENT), new.get(path, _ABSENT)
        if was != now or isinstance(was, bool) != isinstance(now, bool):
            label = outlines.label(path) or "Proposal"
            texts = _spell(was, path), _spell(now, path)
            if texts[0] == texts[1] and type(was) is not type(now):
                texts = values.to_json(was), values.to_json(now)
            found.append(Change(label, *texts, _warning(was, now, path)))
    return found


def gist(before: Any, after: Any) -> str:
    return wording.cut("; ".join(map(str, between(before, after)[:10])), 400)


def _spell(value: Any, path: outlines.Path) -> str:
    if value is _ABSENT:
        return "(nothing)"
    number = outlines.as_number(value, path)
    return outlines.spell(value) if number is None else wording.amount(number)


def _warning(was: Any, now: Any, path: outlines.Path) -> str | None:
    old, new = outlines.as_number(was, path), outlines.as_number(now, path)
    if old is not None and new is None and type(now) is str:
        return "It is no longer a plain number."
    if old is None or new is None:
        return None
    if (old < 0) != (new < 0):
        return "It is now negative." if new < 0 else "It is no longer negative."
    if not new:
        return "It is now zero."
    if not old or max(abs(old.adjusted()), abs(new.adjusted())) > 100:
        return None
    ratio = round(max(new / old, old / new))
    if ratio < _SURPRISING:
        return None
    return f"That is about {ratio:,} times {'more' if abs(new) > abs(old) else 'less'}."
