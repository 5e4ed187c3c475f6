import importlib
import sys

import pytest

from casework import Invalid


@pytest.mark.parametrize("extra", ["pydantic-ai", "langgraph", "mcp"])
def test_an_integration_without_its_extra_says_what_to_install(monkeypatch, extra):
    package = extra.replace("-", "_")
    ours = f"casework.integrations.{package}"
    for name in [package, *sys.modules]:
        if name.partition(".")[0] == package:
            monkeypatch.setitem(sys.modules, name, None)
        elif name.startswith(ours):
            monkeypatch.delitem(sys.modules, name)
    with pytest.raises(Invalid, match=rf"pip install 'casework\[{extra}\]'"):
        importlib.import_module(ours)
