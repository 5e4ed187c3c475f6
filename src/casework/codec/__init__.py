"""Values and exceptions as JSON, and back, without pickling or importing anything."""

from casework.codec.annotations import hint, hints
from casework.codec.decoding import (
    Snapshot,
    adopt,
    decode,
    load,
    parse,
    plain,
    rebuild,
    revealed,
    typed,
)
from casework.codec.encoding import (
    Encoded,
    canonical,
    digest,
    dump,
    encode,
    is_bare,
    is_default,
    store,
    store_with_digest,
)
from casework.codec.shapes import ANY, Shape

__all__ = [
    "ANY",
    "Encoded",
    "Shape",
    "Snapshot",
    "adopt",
    "canonical",
    "decode",
    "digest",
    "dump",
    "encode",
    "hint",
    "hints",
    "is_bare",
    "is_default",
    "load",
    "parse",
    "plain",
    "rebuild",
    "revealed",
    "store",
    "store_with_digest",
    "typed",
]
