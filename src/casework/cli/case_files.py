"""The file that `cases export` prints and `cases restore` reads."""

import base64
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from casework import codec
from casework.cases.files import CaseFile
from casework.errors import Corrupt, Invalid

_FILE = codec.Shape(CaseFile)
_FILE_FORMAT = 1


def document(file: CaseFile) -> dict[str, Any]:
    return {
        "format": _FILE_FORMAT,
        # Apart, since together they may be larger than any one value may be.
        "content": codec.encode(replace(file, attachments=()), _FILE, "the case"),
        "attachments": file.attachments,
    }


def read(file: Path) -> CaseFile:
    try:
        saved = json.loads(file.read_bytes())
        if saved["format"] != _FILE_FORMAT:
            raise Invalid(f"{file} has format {saved['format']!r:.20}: upgrade casework")
        content: CaseFile = codec.adopt(saved["content"], _FILE, str(file))
        data = (base64.b64decode(each, validate=True) for each in saved["attachments"])
        return replace(content, attachments=tuple(data))
    except (ValueError, LookupError, TypeError, RecursionError, Corrupt):
        raise Invalid(f"{file} is not what `casework cases export` prints") from None
