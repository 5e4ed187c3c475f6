import pytest

from support import is_postgres, shops, sql


@pytest.fixture
def shop_db(db, tmp_path):
    """On PostgreSQL, the very database that holds casework's store, under a role of its own."""
    if not is_postgres(db):
        yield str(tmp_path / "shop.db")
        return
    sql(db, "CREATE ROLE shop LOGIN SUPERUSER")
    yield db.replace("://casework", "://shop")
    sql(db, "DROP OWNED BY shop")
    sql(db, "DROP ROLE shop")


@pytest.fixture(params=shops.KINDS)
async def shop(request, app, shop_db):
    shop = shops.shop_of(request.param, app, shop_db)
    await shop.set_up()
    yield shop
    await shop.close()
