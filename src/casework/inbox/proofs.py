"""Data Integrity proofs of the suite `eddsa-jcs-2022`, under a `did:key`."""

import hashlib
import re
from typing import Any

from casework.errors import Invalid
from casework.extras import needs
from casework.inbox.content import canonical

# Lengths are bounded, since decoding base58 is quadratic.
_BASE58 = "[1-9A-HJ-NP-Za-km-z]{40,100}"
_METHOD = re.compile(rf"(?P<did>did:key:z(?P<key>{_BASE58}))#z(?P=key)")
_SIGNATURE = re.compile(rf"z({_BASE58})")
_ED25519 = b"\xed\x01"
_SUITE = {
    "type": "DataIntegrityProof",
    "cryptosuite": "eddsa-jcs-2022",
    "proofPurpose": "assertionMethod",
}


class BadProof(Invalid):
    pass


def signer(document: dict[str, Any]) -> str:
    """The DID whose key signed exactly these values. Raises `BadProof`."""
    with needs("server", "verifying a proof"):
        import base58
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    options = dict(document["proof"])
    signature = _SIGNATURE.fullmatch(str(options.pop("proofValue", "")))
    for name, wanted in _SUITE.items():
        if options.get(name) != wanted:
            raise BadProof(f"the proof's {name} must be {wanted}")
    method = _METHOD.fullmatch(str(options.get("verificationMethod")))
    key = base58.b58decode(method["key"]) if method else b""
    if not method or not key.startswith(_ED25519) or len(key) != 34:
        raise BadProof(
            "the proof's verificationMethod must be did:key:KEY#KEY, with an Ed25519 key"
        )
    if not signature:
        raise BadProof("the proof's proofValue is not a signature in base58btc")
    parts = (options, _unsecured(document, options))
    try:
        signed = b"".join(hashlib.sha256(canonical(each, "it")).digest() for each in parts)
    except Invalid as cause:  # the signer's library may have rounded it
        raise BadProof(f"no signature can cover the document, since {cause}") from None
    try:
        Ed25519PublicKey.from_public_bytes(key[2:]).verify(base58.b58decode(signature[1]), signed)
    except InvalidSignature:
        raise BadProof("the signature does not match the document") from None
    return method["did"]


def _unsecured(document: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    unsecured = {name: value for name, value in document.items() if name != "proof"}
    if "@context" in options:
        signed, given = _listed(options["@context"]), _listed(document.get("@context"))
        if given[: len(signed)] != signed:
            raise BadProof("the document's @context does not start with the proof's")
        unsecured["@context"] = options["@context"]
    return unsecured


def _listed(context: Any) -> list[Any]:
    return context if isinstance(context, list) else [context]
