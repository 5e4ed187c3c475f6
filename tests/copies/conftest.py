import pytest

from support.billing import Billing


@pytest.fixture
def billing():
    return Billing()
