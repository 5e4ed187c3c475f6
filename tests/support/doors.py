"""What the tests of the inbox and of the HTTP API share: documents, and a broken record."""

import hashlib
import uuid

import base58
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support import is_postgres, sql

US = "did:web:us.example"
REFUND = "https://tasks.example/spec/refund/1.0"


def stamp(instant):
    return instant.isoformat().replace("+00:00", "Z")


def document(clock, payload=None, **members):
    """A member that is given as `None` is left out."""
    whole = {
        "id": f"urn:uuid:{uuid.uuid4()}",
        "type": REFUND,
        "recipient": US,
        "issuedAt": stamp(clock()),
        "payload": {"amount": 10} if payload is None else payload,
        **members,
    }
    return {name: value for name, value in whole.items() if value is not None}


class Signer:
    def __init__(self):
        self._key = Ed25519PrivateKey.generate()
        public = b"\xed\x01" + self._key.public_key().public_bytes_raw()
        self._multibase = "z" + base58.b58encode(public).decode()
        self.did = f"did:key:{self._multibase}"

    def sign(self, unsigned, **options):
        unsigned = {"issuer": self.did, **unsigned}
        proof = {
            "type": "DataIntegrityProof",
            "cryptosuite": "eddsa-jcs-2022",
            "verificationMethod": f"{self.did}#{self._multibase}",
            "proofPurpose": "assertionMethod",
            **options,
        }
        hashes = b"".join(
            hashlib.sha256(rfc8785.dumps(part)).digest() for part in (proof, unsigned)
        )
        value = "z" + base58.b58encode(self._key.sign(hashes)).decode()
        return {**unsigned, "proof": {**proof, "proofValue": value}}


def entries(db):
    return sql(db, "SELECT count(*) FROM inbox")[0][0]


def break_inbox(db, when="TRUE"):
    """Has the database refuse to write entries (that meet a condition), as a full disk would."""
    if is_postgres(db):
        sql(
            db,
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql"
            " AS $$ BEGIN RAISE 'the disk is full'; END $$",
        )
        trigger = f"FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION refuse()"
    else:
        trigger = f"WHEN {when} BEGIN SELECT json('not json'); END"
    sql(db, f"CREATE TRIGGER refusing BEFORE INSERT ON inbox {trigger}")


def mend_inbox(db):
    sql(db, "DROP FUNCTION refuse CASCADE" if is_postgres(db) else "DROP TRIGGER refusing")
