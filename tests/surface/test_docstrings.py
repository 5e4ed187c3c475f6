import re
from dataclasses import dataclass
from importlib import import_module

import pytest

from support import ROOT
from support.surface import docstrings, library


def test_every_public_name_describes_its_arguments_fields_and_result():
    faults = [
        f"{path} {fault}"
        for path, thing in docstrings.public().items()
        for fault in docstrings.faults(thing)
    ]
    assert not faults, "\n".join(faults)


def test_every_public_name_is_on_a_page_of_the_reference():
    pages = (ROOT / "docs" / "reference" / "api").glob("*.md")
    listed = re.findall(r"^::: (\S+)", "".join(page.read_text("utf-8") for page in pages), re.M)
    names = {
        f"{module}.{name}" for module in library.MODULES for name in import_module(module).__all__
    }
    parts = library.parts().items()
    names |= {f"{cls.__module__}.{cls.__name__}" for path, cls in parts if path.startswith("App")}
    assert names - set(listed) == set()


def bare() -> None: ...


def stale(amount: int, *, to: str) -> str:
    """Pays.

    Args:
        amount: How much.
        account: To whom.

    Raises:
        Mistyped: Never.
    """


@dataclass
class Receipt:
    """What was paid."""

    amount: int


@pytest.mark.parametrize(
    ("thing", "faults"),
    [
        (bare, ["has no docstring"]),
        (Receipt, ["does not describe amount"]),
        (
            stale,
            [
                "raises Mistyped, which is no public error",
                "does not describe to",
                "describes account, which it does not take",
                "does not say what it returns",
            ],
        ),
    ],
)
def test_a_missing_or_outdated_docstring_is_caught(thing, faults):
    assert list(docstrings.faults(thing)) == faults
