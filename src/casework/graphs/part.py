"""`app.graphs`."""

import builtins
import copy
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from casework.db import Transaction
from casework.engine.registry import Registry
from casework.graphs import (
    drafts,
    editing,
    exchange,
    packages,
    plans,
    presets,
    progress,
    publishing,
    reading,
    revisions,
    starting,
    structure,
)
from casework.graphs.publishing import Publisher
from casework.graphs.reading import Document
from casework.graphs.records import (
    Diagram,
    Difference,
    Graph,
    GraphChange,
    GraphDraft,
    Package,
    Preset,
    Problem,
    Revision,
    RunGraph,
)
from casework.names import check_count, check_name, check_optional_name
from casework.paging import Page, check_limit
from casework.runs.limits import Limits
from casework.runs.orders import Account
from casework.runs.part import RunHandle
from casework.runs.starting import StartOptions
from casework.session import Direct, Scope

P = ParamSpec("P")
T = TypeVar("T")
Work = Callable[Concatenate[Transaction, Scope, P], T]


def _name(name: str) -> str:
    return check_name(name, "the graph's name")


def _number(number: int, what: str = "the revision") -> int:
    return check_count(number, what, 1, 2**62)


def _optional(number: int | None, what: str = "the revision") -> int | None:
    return None if number is None else _number(number, what)


def _who(by: str | None) -> str:
    return Account.of(by, None).by


class Graphs:
    """Workflows as data. A document is YAML or JSON text, a mapping, or a `Path` to a file.

    One that is refused raises `Invalid`, whose `problems` lists all that is wrong with it.
    `by` defaults to the name of the system user.
    """

    def __init__(
        self,
        session: Direct,
        registry: Registry,
        launch: Callable[..., Awaitable[RunHandle[Any]]],
    ) -> None:
        self._session, self._registry, self._launch = session, registry, launch
        self._publisher = Publisher(session, registry)

    def _consulting(self, *, handlers: bool, store: bool) -> Self:
        """For a command that was not given the user's app, or has no database to look in."""
        other = copy.copy(self)
        registry = self._registry if handlers else None
        other._publisher = Publisher(self._session, registry, store=store)
        return other

    # Checking

    @staticmethod
    def schema() -> dict[str, Any]:
        """The JSON Schema of the graph format."""
        return copy.deepcopy(structure.FORMAT)

    async def validate(self, *documents: Document) -> builtins.list[Problem]:
        """All that would stop these from being published together. Writes nothing."""
        return await self._publisher.problems(documents)

    async def preview(self, document: Document) -> Diagram:
        """The nodes, edges and digest that publishing would give. Writes nothing."""
        [ready] = await self._publisher.prepare([document])
        return ready.plan.diagram(plans.titles_of(ready.source.data))

    # Drafts

    async def draft(self, document: Document, *, by: str | None = None) -> GraphDraft:
        """A new draft. It need not be valid yet, but must parse, have a name and hold no secret."""
        source = await self._publisher.draftable(document)
        return await self._change(drafts.create, source.name, source.text, _who(by))

    async def get_draft(self, id: str) -> GraphDraft:
        return await self._query(drafts.get, check_name(id, "the draft id"))

    async def drafts(
        self, *, name: str | None = None, limit: int = 100, after: str | None = None
    ) -> Page[GraphDraft]:
        """Oldest first."""
        name = check_optional_name(name, "the graph's name")
        return await self._query(drafts.page, name, check_limit(limit), after)

    async def change(
        self, id: str, document: Document, *, generation: int, by: str | None = None
    ) -> GraphDraft:
        """Replaces a draft's document. A stale `generation` is a `Conflict`."""
        read = self._read_draft(id, generation)
        source = await self._publisher.draftable(document)
        return await self._change(drafts.change, *read, source.name, source.text, _who(by))

    async def discard(self, id: str, *, generation: int) -> None:
        await self._change(drafts.discard, *self._read_draft(id, generation))

    async def fork(
        self, name: str, *, revision: int | None = None, by: str | None = None
    ) -> GraphDraft:
        """A draft from a revision: by default the active one, or else the latest."""
        return await self._change(drafts.fork, _name(name), _optional(revision), _who(by))

    async def fork_draft(self, id: str, *, by: str | None = None) -> GraphDraft:
        return await self._change(drafts.fork_draft, check_name(id, "the draft id"), _who(by))

    # Revisions

    async def publish(
        self, id: str, *, generation: int, activate: bool = False, by: str | None = None
    ) -> Revision:
        """Validates a draft and makes it the next revision, pinning the graphs that it calls."""
        read, who = self._read_draft(id, generation), _who(by)
        draft = await self._query(drafts.current, *read)
        [ready] = await self._publisher.prepare([draft.source])
        return await self._change(publishing.publish, ready, who, bool(activate), read)

    async def deploy(
        self, document: Document, *, activate: bool = True, by: str | None = None
    ) -> Revision:
        """Publishes a document in one step, with no draft."""
        who = _who(by)
        [ready] = await self._publisher.prepare([document])
        return await self._change(publishing.publish, ready, who, bool(activate))

    async def activate(
        self, name: str, revision: int | None, *, replacing: int | None, by: str | None = None
    ) -> Graph:
        """Makes a revision the active one, or none. `Conflict` unless `replacing` is active."""
        numbers = _optional(revision), _optional(replacing, "replacing")
        return await self._change(revisions.activate, _name(name), *numbers, _who(by))

    async def archive(self, name: str, *, by: str | None = None) -> Graph:
        """Blocks publishing, activating and starting. History and runs stay as they are."""
        return await self._change(revisions.set_archived, _name(name), True, _who(by))

    async def restore(self, name: str, *, by: str | None = None) -> Graph:
        """Undoes `archive`."""
        return await self._change(revisions.set_archived, _name(name), False, _who(by))

    async def get(self, name: str) -> Graph:
        return await self._query(revisions.graph, _name(name))

    async def list(self, *, limit: int = 100, after: str | None = None) -> Page[Graph]:
        """By name, archived ones too."""
        return await self._query(revisions.graphs, check_limit(limit), after)

    async def revision(self, name: str, number: int | None = None) -> Revision:
        """By default the active one, or else the latest."""
        return (await self._query(revisions.get, _name(name), _optional(number))).record

    async def revisions(
        self, name: str, *, limit: int = 100, after: str | None = None
    ) -> Page[Revision]:
        """Newest first."""
        return await self._query(revisions.page, _name(name), check_limit(limit), after)

    async def history(
        self, name: str, *, limit: int = 100, after: str | None = None
    ) -> Page[GraphChange]:
        """Who published, activated and archived the graph, newest first."""
        return await self._query(revisions.history, _name(name), check_limit(limit), after)

    async def diagram(self, name: str, *, revision: int | None = None) -> Diagram:
        return await self._query(revisions.diagram, _name(name), _optional(revision))

    async def diff(self, name: str, old: int, new: int) -> builtins.list[Difference]:
        """How two revisions differ in what they do. Titles and layout do not count."""
        return await self._query(exchange.diff, _name(name), _number(old), _number(new))

    async def export(self, name: str, *, revision: int | None = None) -> dict[str, Any]:
        """All revisions or one, with the graphs that they pin, as JSON data for `import_`."""
        return await self._query(exchange.export, _name(name), _optional(revision))

    async def import_(self, exported: Mapping[str, Any], *, by: str | None = None) -> Graph:
        """Adds the revisions that are missing, and activates none. Never overwrites."""
        who = _who(by)
        return await self._change(exchange.add, await exchange.checked(exported), who)

    # Presets

    async def put_preset(
        self,
        name: str,
        preset: str,
        *,
        revision: int | None = None,
        config: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
        generation: int | None = None,
    ) -> Preset:
        """Adds a preset or, given the `generation` that was read, replaces it."""
        content = presets.content(config, limits)
        numbers = _optional(revision), _optional(generation, "the generation")
        return await self._change(presets.put, *self._preset(name, preset), content, *numbers)

    async def preset(self, name: str, preset: str) -> Preset:
        return await self._query(presets.get, *self._preset(name, preset))

    async def presets(
        self, name: str, *, limit: int = 100, after: str | None = None
    ) -> Page[Preset]:
        return await self._query(presets.page, _name(name), check_limit(limit), after)

    async def delete_preset(self, name: str, preset: str, *, generation: int) -> None:
        generation = _number(generation, "the generation")
        await self._change(presets.delete, *self._preset(name, preset), generation)

    # Packages

    async def apply_package(
        self,
        name: str,
        documents: os.PathLike[str] | Iterable[Document],
        *,
        generation: int | None = None,
        by: str | None = None,
    ) -> Package:
        """Validates a folder's graphs together, and writes all their drafts or none.

        Replacing drafts that were applied before needs the package's `generation`.
        """
        name, who = check_name(name, "the package's name"), _who(by)
        generation = _optional(generation, "the generation")
        ready = await self._publisher.prepare(reading.members(documents))
        return await self._change(packages.apply, name, generation, ready, who)

    async def publish_package(
        self, name: str, *, generation: int, activate: bool = False, by: str | None = None
    ) -> Package:
        """Publishes all its drafts or none, each pinned to the others."""
        read, who = self._read_package(name, generation), _who(by)
        package = await self._query(packages.pending, *read)
        ready = await self._publisher.prepare([draft.source for draft in package.drafts])
        return await self._change(packages.publish, *read, ready, who, bool(activate))

    async def discard_package(self, name: str, *, generation: int) -> None:
        """Removes its drafts. What it has published stays."""
        await self._change(packages.discard, *self._read_package(name, generation))

    async def package(self, name: str) -> Package:
        return await self._query(packages.get, check_name(name, "the package's name"))

    # Runs

    async def start(
        self,
        name: str,
        input: Any = None,
        *,
        revision: int | None = None,
        preset: str | None = None,
        **options: Unpack[StartOptions],
    ) -> RunHandle[Any]:
        """As `app.start`, with its options, but from a numbered revision or a preset if given."""
        chosen = _optional(revision), check_optional_name(preset, "the preset")
        setup, limits = await self._query(starting.chosen, _name(name), *chosen)
        return await self._launch(setup.given(input).launch(self._registry, limits), **options)

    async def of_run(self, run_id: str) -> RunGraph | None:
        """The run's graph with each node's state, or `None` for a run of a Python workflow."""
        return await self._query(progress.view, check_name(run_id, "the run id"))

    async def edit(
        self,
        run_id: str,
        changes: Document,
        *,
        revision: int,
        id: str | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> int:
        """Changes one live run's graph, and returns its new revision. Idempotent by `id`.

        `changes` has `nodes` to add or replace, `edges` to add, `remove` with `nodes` and `edges`,
        and perhaps new `entries` and `exits`. `revision` is that of `of_run`.
        """
        edit = editing.Edit(
            check_name(run_id, "the run id"),
            check_optional_name(id, "the edit's id"),
            _number(revision),
            Account.of(by, reason),
        )
        return await editing.edit(self._session, self._publisher, edit, changes)

    async def continue_run(
        self, run_id: str, *, passes: int, by: str | None = None
    ) -> RunHandle[Any]:
        """Starts a run that takes an exhausted loop up again, for so many more passes.

        Asking again gives the same run, or a `Conflict` if the number differs.
        """
        passes = check_count(passes, "passes", 1, structure.MAX_PASSES)
        run_id = check_name(run_id, "the run id")
        launch, options = await self._query(
            starting.continuation, self._registry, run_id, passes, by
        )
        return await self._launch(launch, **options)

    def _read_draft(self, id: str, generation: int) -> tuple[str, int]:
        return check_name(id, "the draft id"), _number(generation, "the generation")

    def _read_package(self, name: str, generation: int) -> tuple[str, int]:
        return check_name(name, "the package's name"), _number(generation, "the generation")

    def _preset(self, name: str, preset: str) -> tuple[str, str]:
        return _name(name), check_name(preset, "the preset")

    def _query(self, work: Work[P, T], *arguments: P.args, **options: P.kwargs) -> Awaitable[T]:
        return self._session.query(lambda tx, scope: work(tx, scope, *arguments, **options))

    def _change(self, work: Work[P, T], *arguments: P.args, **options: P.kwargs) -> Awaitable[T]:
        return self._session.change(lambda tx, scope: work(tx, scope, *arguments, **options))
