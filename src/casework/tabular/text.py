"""A file as lines of text."""

import os
import re
from collections.abc import Generator
from pathlib import Path

from casework.errors import Invalid

MAX_LINE = 16 * 1024 * 1024

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class TextFile:
    def __init__(self, path: str | os.PathLike[str], encoding: str) -> None:
        self.path, self._encoding = Path(path), encoding
        if not self.path.exists():
            raise Invalid(f"there is no file {path}")
        if not self.path.is_file():
            raise Invalid(f"{path} is not a regular file, which is needed to read it twice")
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            problem = f"there is no encoding {encoding!r}: try --encoding utf-8, cp1252 or utf-16"
            raise Invalid(problem) from None

    def lines(self) -> Generator[str, None, None]:
        number = 0
        # Bad bytes are let through and looked for, since a decoder cannot name their line.
        with self.path.open(encoding=self._encoding, errors="surrogateescape") as file:
            try:
                while line := file.readline(MAX_LINE + 1):
                    if bad := _NOT_TEXT.search(line):
                        raise UnicodeError(bad[0])
                    number += 1
                    if len(line) > MAX_LINE:
                        raise self.problem(number, f"it is past the limit of {MAX_LINE:,} letters")
                    yield line.lstrip("\ufeff")
            except UnicodeError as error:
                nul = " (it holds a NUL)" if error.args == ("\0",) else ""
                raise self.problem(
                    number + 1,
                    f"it is not {self._encoding} text{nul}: save the file as CSV UTF-8,"
                    " or give its --encoding, such as cp1252 or utf-16",
                ) from None

    def problem(self, row: int, what: object) -> Invalid:
        return problem_in(self.path, row, what)


def problem_in(path: Path, row: int, what: object) -> Invalid:
    return Invalid(f"{path.name}, row {row}: {what}", row=row)
