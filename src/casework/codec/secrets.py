"""Keeping secrets out of what is shown: secret values, and the private parts of URLs.

A secret stays wrapped even where its class is lost, so whatever displays it masks it.
"""

import re
from collections.abc import Iterator
from typing import Any

from casework.codec import shapes

MASK = "**********"
_MASKS = (MASK, MASK.encode(), str(MASK.encode()))
_OWN = frozenset(f"pydantic.types:{name}" for name in ("Secret", "SecretStr", "SecretBytes"))


def is_mask(value: Any) -> bool:
    return isinstance(value, str | bytes) and value in _MASKS


def is_stored(tree: Any) -> bool:
    """Whether the tree is that of a secret."""
    if type(tree) is not dict or tree.get("$") != "textual":
        return False
    if "secret" in tree or tree["class"] in _OWN:
        return True
    cls = shapes.loaded(tree["class"])  # format 1 did not mark a subclass
    return cls is not None and shapes.is_secret(cls)


def wrap(content: Any) -> Any:
    import pydantic

    kinds: dict[type, Any] = {str: pydantic.SecretStr, bytes: pydantic.SecretBytes}
    return kinds.get(type(content), pydantic.Secret)(content)


def within(tree: Any) -> Iterator[dict[str, Any]]:
    if is_stored(tree):
        yield tree
    elif type(tree) in (dict, list):
        for part in tree.values() if type(tree) is dict else tree:
            yield from within(part)


_URL_MASK = "***"
# The second form is a password that should have been escaped, as people write them in a DSN.
_USER = re.compile(r"(?<=://)(?:[^\s/?#]+|[^\s/:@]{0,256}:(?!\d+[/?#])[^\s@]{1,256})@")
_WORD = re.compile(r'[^\s"<>]+')
_QUERY = re.compile(r"[?#]")
# A whole URL, one whose scheme is missing or mistyped, the paths that urllib3 and http.client give,
# and well-known ones in whatever is left of a URL.
_PATH = re.compile(
    r"((?i:https?|wss?)://[^\s/\"'<>?#]+|\bhooks?(?:\.[\w-]{1,63}){2,4}"
    r"|(?:(?<![^\s'\"(])|(?<=://))(?:[a-z\d-]{1,63}\.){1,8}[a-z]{2,24}(?::\d{1,5})?"
    r"|(?<=url: )|(?<=control characters\. ')"
    r"|(?=/bot\d+[:%]|/services/T\w+/B|/api/webhooks/\d))(/[^\s\"'<>?#]*)"
)
# What follows is all that it takes to call a webhook, however short or plain it is.
_HOOK = re.compile(r"(?i)(?:^|/)(?:web)?hooks?(?:\.[^/]{1,253})?/|^/services/(?=T\w+/B)")
_SHORTEST_TOKEN = 16
_PLAIN = re.compile(r"(?:[A-Z]?[a-z]{2,}+)++\d{0,2}|[A-Z]{0,5}\d*|.{1,3}")
_CLOSING = "')]},.;:\\"


def masked(text: str, *, paths: bool = True) -> str:
    """Masks the user, password, query and fragment of any URL, and a token in its path."""
    if "/" not in text:
        return text
    text = _WORD.sub(_without_query, _USER.sub(f"{_URL_MASK}@", text))
    return _PATH.sub(_without_tokens, text) if paths else text


def _without_tokens(match: re.Match[str]) -> str:
    start, path = match[1], match[2].rstrip(_CLOSING)
    closing = match[2][len(path) :]
    if (hook := _HOOK.search(start + path)) and path[(cut := hook.end() - len(start)) :]:
        path = path[:cut] + _URL_MASK
    parts = (_URL_MASK if _is_token(part) else part for part in path.split("/"))
    return start + "/".join(parts) + closing


def _is_token(part: str) -> bool:
    """Long, and not made of words and numbers. A random id cannot be told from one."""
    pieces = re.split(r"[\W_]", part)
    return len(part) >= _SHORTEST_TOKEN and not all(map(_PLAIN.fullmatch, pieces))


def _without_query(match: re.Match[str]) -> str:
    word = match[0]
    if not (mark := _QUERY.search(word)):
        return word
    address, rest = word[: mark.end()], word[mark.end() :]
    query = rest.rstrip(_CLOSING)
    # urllib3 gives only the path. A fragment without a value is a place in a page.
    is_secret = "/" in address and ("=" in query or ("://" in address and mark[0] == "?"))
    return address + _URL_MASK + rest[len(query) :] if query and is_secret else word
