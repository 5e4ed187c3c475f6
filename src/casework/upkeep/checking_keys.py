"""The doctor's first check: an encrypted store can be examined only with its key store."""

from typing import cast

from casework.db import Database
from casework.db.keys import pairing
from casework.db.raw import RawStore
from casework.errors import Invalid, Unavailable
from casework.upkeep import doctor
from casework.upkeep.records import Ailment, Checkup, Finding, Progress

_ADVICE = "nothing else was checked, since no content can be read until that is put right"


def examine(
    database: Database, store: RawStore, tenant: str | None, now: int, progress: Progress
) -> Checkup:
    store.state().require_current()
    if pairing.read(store.tx) is not None:
        store.end_snapshot()  # opening the keys may repeat erasures
        try:
            if (keyring := database.open_keys()) is None:
                raise pairing.no_keys()
        except (Invalid, Unavailable) as refusal:
            finding = Finding(Ailment.KEYS, None, str(refusal), _ADVICE)
            return Checkup(False, 0, {Ailment.KEYS: 1}, (finding,))
        from casework.upkeep.sealed_store import SealedStore

        store = cast(RawStore, SealedStore(store, keyring))
    return doctor.examine(store, tenant, now, progress)
