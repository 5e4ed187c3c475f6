"""Testing workflows without waiting, and without touching their database."""

from casework.testing.fakes import FakeCall, fake_call
from casework.testing.fixtures import harness_fixture
from casework.testing.harnesses import Harness, harness

__all__ = ["FakeCall", "Harness", "fake_call", "harness", "harness_fixture"]
