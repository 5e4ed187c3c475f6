"""Reads the state of each node of a run from its journal, without running any code."""

from collections import defaultdict
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any

from casework import codec
from casework.db import Transaction
from casework.errors import Invalid
from casework.graphs import marks, plans, revisions
from casework.graphs.queues import Needs
from casework.graphs.records import NodeState, RunGraph
from casework.graphs.setups import Setup
from casework.graphs.topology import Edge, Node
from casework.journal import ledger, rows
from casework.journal.calls import CallState, CallStatus
from casework.journal.records import Called, CallKind, Ended, Noted, Record, Retried
from casework.journal.rows import RunRow, RunStatus
from casework.runs import history, starting
from casework.session import Scope

_FINISHED = (NodeState.SUCCEEDED, NodeState.FAILED)
_SETTLED = (*_FINISHED, NodeState.SKIPPED)
_STATES = {
    CallStatus.RUNNING: NodeState.RUNNING,
    CallStatus.WAITING: NodeState.WAITING,
    CallStatus.IN_DOUBT: NodeState.IN_DOUBT,
    CallStatus.SUCCEEDED: NodeState.SUCCEEDED,
    CallStatus.FAILED: NodeState.FAILED,
    CallStatus.UNKNOWN: NodeState.FAILED,
    CallStatus.CANCELLED: NodeState.CANCELLED,
    CallStatus.ABANDONED: NodeState.CANCELLED,
}


def continuation_key(run_id: str) -> str:
    return f"continuation of {run_id}"


class Progress:
    def __init__(self, tx: Transaction, row: RunRow) -> None:
        if not row.is_of_graph:
            raise Invalid(f"run {row.id} is of a Python workflow, and has no graph")
        if row.erased:
            raise rows.forgotten(row.id)
        self._row, name = row, f"run {row.id}"
        self.ledger, records = ledger.load(tx, row, payloads=True)
        self.setup = Setup.load(codec.parse(records[0].body, name)["input"])
        self.contents, self.plan = dict(self.setup.contents), self.setup.plan
        self.edits: list[tuple[Noted, dict[str, Any]]] = []
        self.closing = False
        #: The handlers that have been called so far. A replay needs them, even after an edit.
        self.used: list[Needs] = []
        self.exhaustion: dict[str, Any] | None = None
        #: Every call of each node, in all rounds.
        self._calls: dict[str, list[int]] = defaultdict(list)
        # The rest is of the present round. A node's own call is the one that finishes it.
        self._own: dict[str, CallState] = {}
        self._members: dict[str, dict[str, CallState]] = defaultdict(dict)
        self._choices: dict[str, dict[Any, bool]] = defaultdict(dict)
        self._inherited: dict[str, NodeState] = {}
        self._failed_node: str | None = None
        if resume := self.setup.resume:
            self._inherit(resume)
        for record in records:
            self._read(record)

    @property
    def revision(self) -> int:
        return len(self.edits) + 1

    def _inherit(self, resume: dict[str, Any]) -> None:
        for id, (status, _, choice, _) in resume["outcomes"].items():
            self._inherited[id] = NodeState("failed" if status == "unknown" else status)
            self._choices[id][id] = choice
        self._forget(self.plan.nodes[resume["node"]].body)

    def _forget(self, ids: Any) -> None:
        for id in ids:
            for known in (self._own, self._members, self._choices, self._inherited):
                known.pop(id, None)

    def _read(self, record: Record) -> None:
        if isinstance(record, Noted):
            edit = codec.parse(record.body, f"an edit of run {self._row.id}")
            self.edits.append((record, edit))
            self.contents |= edit["contents"]
            self.plan = plans.plan_of(self.contents[edit["digest"]])
            self._forget(edit["withdrawn"])
        elif isinstance(record, Called):
            self._read_call(self.ledger.calls[record.call])
        elif isinstance(record, Retried):
            again = {*record.again} - {*record.adopt}
            self._own = {id: call for id, call in self._own.items() if call.id not in again}
        elif isinstance(record, Ended) and self._row.status is RunStatus.FAILED:
            attributes = codec.parse(record.body, f"run {self._row.id}").get("attributes", {})
            self._failed_node = attributes.get("node")

    def _read_call(self, call: CallState) -> None:
        text = call.made.label or ""
        if (label := marks.read(text)) is None:
            self.closing = True
            if call.name == marks.EXHAUSTED:
                self.exhaustion = codec.parse(call.made.body, call)["arguments"]["standing"]
            return
        id = label.node
        self._calls[id].append(call.id)
        if not label.preparing and id in self.plan.nodes:
            self.used.append(plans.needs_of_node(self.plan.nodes[id], self.plan.pins.get(id)))
        if label.member:
            self._members[id][text] = call
        elif not label.preparing:
            self._own[id] = call
        if history.is_decision(call):
            decision = history.arguments_of(call)
            name, grounds = decision["name"], decision["value"]
            question = (name, grounds["condition"]) if label.preparing else id
            self._choices[id][question] = grounds["choice"]
            if grounds.get("again"):
                self._forget(self.plan.nodes[id].body)
            elif "again" in grounds and grounds["choice"] and not self.plan.nodes[id].reports:
                self.closing, self._failed_node = True, id

    # One node

    def open_calls(self, id: str) -> list[CallState]:
        calls = (self.ledger.calls[call] for call in self._calls.get(id, ()))
        return [call for call in calls if call.ending is None]

    def is_finished(self, node: Node) -> bool:
        return self._recorded_state(node) in _FINISHED

    def has_failed(self, node: Node) -> bool:
        return self._recorded_state(node) is NodeState.FAILED

    def has_finished_under(self, id: str) -> bool:
        """Also for a node that an edit has removed since."""
        call = self._own.get(id)
        state = _STATES[call.status] if call else self._inherited.get(id)
        return state in _FINISHED

    def is_in_progress(self, node: Node) -> bool:
        """Started and unfinished. A gate, or a call that waits for approval or a lock, is not."""
        state = self._recorded_state(node)
        if state in (*_FINISHED, None):
            return False
        calls = [*self._members[node.id].values(), *filter(None, [self._own.get(node.id)])]
        return any(call.attempts or call.kind is CallKind.CHILD for call in calls)

    def _recorded_state(self, node: Node) -> NodeState | None:
        if call := self._own.get(node.id):
            if call.kind is CallKind.CHILD and call.ending is None:
                return NodeState.RUNNING
            return NodeState.FAILED if call.name == marks.FAILED else _STATES[call.status]
        if members := self._members.get(node.id):
            states = {_STATES[call.status] for call in members.values()}
            if NodeState.IN_DOUBT in states:
                return NodeState.IN_DOUBT
            if not self._row.is_final:
                return NodeState.RUNNING
            return NodeState.FAILED if NodeState.FAILED in states else NodeState.CANCELLED
        return self._inherited.get(node.id)

    def states(self) -> dict[str, NodeState]:
        states: dict[str, NodeState] = {}

        def is_untaken(edge: Edge) -> bool:
            if states[edge.source] is NodeState.SKIPPED:
                return True
            if isinstance(edge.when, bool):
                return self._choices[edge.source].get(edge.source) is (not edge.when)
            return self._choices[edge.target].get((str(edge), edge.when)) is False

        for id in TopologicalSorter(self.plan.awaits).static_order():
            node = self.plan.nodes[id]
            settled = all(states[other] in _SETTLED for other in self.plan.awaits[id])
            state = NodeState.FAILED if node.id == self._failed_node else self._recorded_state(node)
            if state is None and settled and node.incoming and all(map(is_untaken, node.incoming)):
                state = NodeState.SKIPPED
            states[node.id] = state or NodeState.PENDING
        return states

    def view(self, tx: Transaction, scope: Scope) -> RunGraph:
        setup, first, resume = self.setup, self.setup.plan, self.setup.resume
        base = revisions.with_digest(tx, scope, first.name, first.digest)
        if setup.revision and revisions.find(tx, scope, first.name):
            base = revisions.get(tx, scope, first.name, setup.revision)
        titles = base.titles if base else {}
        for _, edit in self.edits:
            titles |= edit["titles"]
        drawn, states = self.plan.diagram(titles), self.states()
        nodes = tuple(
            replace(node, state=states[node.id], calls=tuple(self._calls[node.id]))
            for node in drawn.nodes
        )
        return RunGraph(
            name=drawn.name,
            digest=drawn.digest,
            nodes=nodes,
            edges=drawn.edges,
            run_id=self._row.id,
            revision=self.revision,
            base_revision=setup.revision or (base.record.number if base else None),
            preset=setup.preset,
            preset_generation=setup.preset_generation,
            input=codec.plain(setup.input, "the input"),
            config=setup.config,
            predecessor_id=resume["predecessor"] if resume else None,
            total_passes=resume["made"][resume["node"]] + resume["passes"] if resume else None,
            continuation_id=starting.run_of_key(tx, scope.tenant, continuation_key(self._row.id)),
        )


def view(tx: Transaction, scope: Scope, run_id: str) -> RunGraph | None:
    row = rows.get(tx, scope.tenant, run_id)
    return Progress(tx, row).view(tx, scope) if row.is_of_graph else None
