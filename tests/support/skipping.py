"""Turns a failure for want of a library into a skip that names it. CI must have them all."""

import os

import pytest

from support import libraries


def skipped_if_a_library_is_missing(report):
    if report.failed and not os.environ.get("CASEWORK_NO_SKIPS"):
        shown = "\n".join([report.longreprtext, report.capstderr, report.caplog])
        if lack := libraries.lack_shown_by(shown):
            report.outcome, report.longrepr = "skipped", (report.fspath, 1, f"Skipped: {lack}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_if_a_library_is_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_if_a_library_is_missing((yield))
