"""Hides the parts of URLs that hold secrets, in text that is shown to people."""

import re

_MASK = "***"
# The second form is a password that should have been escaped, as people write them in a DSN.
_USER = re.compile(r"(?<=://)(?:[^\s/?#]+|[^\s/:@]{0,256}:(?!\d+[/?#])[^\s@]{1,256})@")
_WORD = re.compile(r'[^\s"<>]+')
_QUERY = re.compile(r"[?#]")


def masked(text: str) -> str:
    """Without the user, password, query and fragment of any URL in it."""
    if "/" not in text:
        return text
    return _WORD.sub(_without_query, _USER.sub(f"{_MASK}@", text))


def _without_query(match: re.Match[str]) -> str:
    word = match[0]
    if not (mark := _QUERY.search(word)):
        return word
    address, rest = word[: mark.end()], word[mark.end() :]
    query = rest.rstrip("')]},.;:\\")
    # urllib3 gives only the path. A fragment without a value is a place in a page.
    is_secret = "/" in address and ("=" in query or ("://" in address and mark[0] == "?"))
    return address + _MASK + rest[len(query) :] if query and is_secret else word
