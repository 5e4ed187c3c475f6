import pytest

from support.matters import new_case


@pytest.fixture
async def case(app):
    return await new_case(app)
