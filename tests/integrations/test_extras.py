import importlib
import sys

import pytest

from casework import App, Invalid
from casework.integrations.mcp import Tools


@pytest.mark.parametrize("extra", ["pydantic-ai", "langgraph", "openai-agents", "mcp"])
def test_an_integration_without_its_extra_says_what_to_install(monkeypatch, extra):
    ours = f"casework.integrations.{extra.replace('-', '_')}"
    package = extra.removeprefix("openai-").replace("-", "_")
    for name in [package, *sys.modules]:
        if name.partition(".")[0] == package:
            monkeypatch.setitem(sys.modules, name, None)
        elif name.startswith(ours):
            monkeypatch.delitem(sys.modules, name)
    with pytest.raises(Invalid, match=rf"pip install 'casework\[{extra}\]'"):
        importlib.import_module(ours)


async def test_allowing_an_assistant_a_graph_without_that_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "casework.graphs.service", None)
    tools = Tools(App(), allow=["quick"], purpose="care", max_sensitivity="public", by="sam")
    with pytest.raises(Invalid, match=r"no workflow 'quick'.*pip install 'casework\[graphs\]'"):
        await tools.list_workflows()
