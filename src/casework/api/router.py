"""`Router`: functions that are declared apart from the app that will run them."""

from casework.api.decorators import Decorators
from casework.engine.definitions.functions import CallDefinition
from casework.engine.definitions.registry import Registrar
from casework.engine.definitions.workflows import WorkflowDefinition


class _Routes:
    """Passes each definition on to all that include it, whichever came first."""

    def __init__(self) -> None:
        self._calls: list[CallDefinition] = []
        self._workflows: list[WorkflowDefinition] = []
        self._includers: list[Registrar] = []

    def add_call(self, definition: CallDefinition) -> None:
        if not any(each is definition for each in self._calls):
            self._calls.append(definition)
            for includer in self._includers:
                includer.add_call(definition)

    def add_workflow(self, definition: WorkflowDefinition) -> None:
        if not any(each is definition for each in self._workflows):
            self._workflows.append(definition)
            for includer in self._includers:
                includer.add_workflow(definition)

    def feed(self, includer: Registrar) -> None:
        if includer not in self._includers:
            for call in self._calls:
                includer.add_call(call)
            for workflow in self._workflows:
                includer.add_workflow(workflow)
            self._includers.append(includer)


class Router(Decorators):
    """Declares workflows, steps, effects and operations in a module that does not import the app.

    `app.include(router)` registers them. Names get no prefix, so moving a function to another
    router leaves its live runs as they are.
    """

    _registry: _Routes

    def __init__(self) -> None:
        self._registry = _Routes()
