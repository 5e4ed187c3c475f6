"""Whether a stored value is the one that the code has now."""

from typing import Any


def agree(stored: Any, now: Any, *, may_grow: bool = False) -> bool:
    """Compares two trees, allowing for added parameters and fields, and for moved classes."""
    if type(stored) is not type(now):
        return False
    if type(stored) is list:
        return len(stored) == len(now) and all(map(agree, stored, now))
    if type(stored) is not dict:
        return bool(stored == now)
    if stored.get("$") == now.get("$") == "object":
        return agree(stored["v"], now["v"], may_grow=True)
    ignored = {"class", "secret"} if "$" in stored else set()
    compared, present = stored.keys() - ignored, now.keys() - ignored
    fits = compared <= present if may_grow else compared == present
    return fits and all(agree(stored[key], now[key]) for key in compared)
