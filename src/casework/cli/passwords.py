"""Keeps a database's password out of what is printed."""

import re

# Up to the last "@", since people leave one in a password unescaped.
_IN_MESSAGE = re.compile(r"(://[^:/\s]*):\S*@")
_IN_AUTHORITY = re.compile(r"^(\w+://[^:/]*):[^/]*@")
_IN_QUERY = re.compile(r"(?<=[?&])\w*password=[^&]*&?")
_AS_SETTING = re.compile(r"(password ?= ?)('[^']*'|[^\s&]+)", re.IGNORECASE)


def without_password(url: str) -> str:
    """An address that still works for whoever gives the password in another way."""
    if "://" not in url or url.startswith("sqlite:"):
        return url
    return _IN_QUERY.sub("", _IN_AUTHORITY.sub(r"\1@", url)).rstrip("?&")


def masked(message: str) -> str:
    """An error can quote anything that was typed, such as a URL in the wrong place."""
    return _IN_MESSAGE.sub(r"\1:***@", _AS_SETTING.sub(r"\1***", message))
