import asyncio

import pytest

from casework import Unavailable
from casework.http.lookups import Lookups


async def test_a_request_shares_only_a_read_that_began_after_it_came():
    reads = asyncio.Queue()

    async def read(secret):
        reads.put_nowait(result := asyncio.Future())
        return await result

    lookups = Lookups(read)
    before = lookups.token("secret")
    first_read = await reads.get()
    gone, *after = [lookups.token("secret") for _ in range(3)]
    gone.cancel()
    first_read.set_result("valid")
    (await reads.get()).set_result("revoked")
    assert await asyncio.gather(before, *after) == ["valid", "revoked", "revoked"]

    failing = lookups.token("secret")
    (await reads.get()).set_exception(Unavailable("it is away"))
    with pytest.raises(Unavailable):
        await failing
    assert reads.empty()
