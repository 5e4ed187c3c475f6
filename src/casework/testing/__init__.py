"""Testing workflows without waiting, and without touching their database."""

from casework.testing.harnesses import Harness, harness

__all__ = ["Harness", "harness"]
