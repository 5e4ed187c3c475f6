"""Journals hold casework's own records by class name, so moving their code must not rename them."""

import pytest

import casework
from casework.codec import shapes

STORED_MODULES = {
    "cases.records": "Case CaseStatus Census LoggedEvent Opening",
    "deadlines.records": "Acknowledgement Deadline DeadlineState DeadlineSweep",
    "erasure.records": "Erased Erasure Hold",
    "events.records": "DeadLetter Delivery Event",
    "memory.records": "Derivation Memory MemorySweep Sensitivity Trust",
    "paging": "Page",
    "tasks.records": "Actor Decision OnExpiry Priority Task TaskChange TaskState TaskSweep",
    "tokens.records": "Token TokenScope",
}


@pytest.mark.parametrize("module", STORED_MODULES)
def test_records_are_stored_and_found_under_the_names_of_format_1(module):
    for name in STORED_MODULES[module].split():
        cls, stored = getattr(casework, name), f"casework.{module}:{name}"
        assert shapes.label(cls) == stored
        assert shapes.loaded(stored) is cls
