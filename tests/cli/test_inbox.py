async def test_release_frees_an_id_that_is_in_flight(cli, shop):
    dead = await shop.inbox.claim("m-1", "x", scope="orders")
    assert (await cli("inbox", "release", "m-1")).text.strip() == "not_in_flight"
    assert (await cli("inbox", "release", "m-1", "--scope", "orders")).text.strip() == "released"
    again = await shop.inbox.claim("m-1", "x", scope="orders")
    assert (await dead.complete(), await again.complete()) == (False, True)
