"""Statuses, times and counts as people read them."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal

# Control characters, overrides of the writing direction, and lone surrogates.
_HIDDEN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)

_TONES = {
    "good": "completed succeeded met approved amended trusted done active",
    "bad": "failed breached denied urgent secret",
    "warn": "needs_repair held in_doubt unknown warned escalated high confidential",
    "busy": "running claimed",
    "wait": "waiting awaiting_human awaiting_external open",
}
_TONE_OF = {word: tone for tone, listed in _TONES.items() for word in listed.split()}
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def visible(text: str) -> str:
    """Spells out what could hide or reorder part of an amount or an account number."""
    return _HIDDEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def words(status: str) -> str:
    text = str(status).replace("_", " ")
    return text[:1].upper() + text[1:]


def tone(status: str) -> str:
    return _TONE_OF.get(str(status), "plain")


def local(at: datetime, zone: tzinfo) -> datetime:
    return at.astimezone(zone if 1 < at.year < 9999 else UTC)  # or it could overflow


def instant(at: datetime, zone: tzinfo = UTC) -> str:
    at = local(at, zone)
    return f"{at.day} {at:%b %Y, %H:%M:%S %Z}"


def duration(span: timedelta, parts: int = 2) -> str:
    seconds = max(span.total_seconds(), 0)
    if seconds < 1:
        return f"{int(seconds * 1000)} ms"
    if seconds < 10 and parts > 1:
        return f"{round(seconds, 1):g} s"
    said: list[str] = []
    for unit, size in _UNITS:
        count, seconds = divmod(seconds, size)
        if count or said:
            said.append(f"{count:,.0f} {unit}" if count else "")
    return " ".join(said[:parts]).strip()


def relative(at: datetime, now: datetime) -> str:
    if abs(at - now) < timedelta(seconds=1):
        return "just now"
    return f"in {duration(at - now, 1)}" if at > now else f"{duration(now - at, 1)} ago"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def amount(number: Decimal | int) -> str:
    exact = Decimal(number)  # written out, 1E-99999999 would fill a hundred megabytes
    return f"{exact:,f}" if abs(exact.adjusted()) < 100 else str(exact)


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"
