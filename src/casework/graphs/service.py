"""`app.graphs`: checks its arguments, and calls the module for each subject."""

import builtins
import copy
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from casework.db import Transaction
from casework.engine.definitions.registry import Registry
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
from casework.graphs.interpreter import INTERPRETER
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
from casework.runs.audit import Attribution
from casework.runs.limits import Limits
from casework.runs.service import RunHandle
from casework.runs.starting import StartOptions
from casework.session import AppSession, Scope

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
    return Attribution.of(by, None).by


class Graphs:
    """Workflows as data. A document is YAML or JSON text, a mapping, or a `Path` to a file.

    One that is refused raises `Invalid`, whose `problems` lists all that is wrong with it.
    `by` defaults to the name of the system user.
    """

    def __init__(
        self,
        session: AppSession,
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
        """Describes the graph format, as for an editor or a model.

        Returns:
            Its JSON Schema.
        """
        return copy.deepcopy(structure.FORMAT)

    async def validate(self, *documents: Document) -> builtins.list[Problem]:
        """Finds all that would stop some graphs from being published together. It writes nothing.

        Args:
            *documents: Each as YAML or JSON text, a mapping, or a `Path` to a file.

        Returns:
            The problems, which are none if they are valid.
        """
        return await self._publisher.problems(documents)

    async def preview(self, document: Document) -> Diagram:
        """Shows what publishing a document would give. It writes nothing.

        Args:
            document: YAML or JSON text, a mapping, or a `Path` to a file.

        Returns:
            Its nodes, edges and digest.

        Raises:
            Invalid: The document is not valid. `problems` says why.
        """
        [ready] = await self._publisher.prepare([document])
        return ready.plan.diagram(plans.titles_of(ready.source.data))

    # Drafts

    async def draft(self, document: Document, *, by: str | None = None) -> GraphDraft:
        """Stores a new draft, which need not be valid yet.

        Args:
            document: YAML or JSON text, a mapping, or a `Path` to a file.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The draft, at generation 1.

        Raises:
            Invalid: The document does not parse, has no name, or holds a secret.
        """
        source = await self._publisher.draftable(document)
        return await self._change(drafts.create, source.name, source.text, _who(by))

    async def get_draft(self, id: str) -> GraphDraft:
        """Reads a draft.

        Args:
            id: The draft's id.

        Returns:
            The draft, with its current generation.

        Raises:
            NotFound: There is no such draft.
        """
        return await self._query(drafts.get, check_name(id, "the draft id"))

    async def drafts(
        self, *, name: str | None = None, limit: int = 100, after: str | None = None
    ) -> Page[GraphDraft]:
        """Lists the tenant's drafts.

        Args:
            name: Only those of this graph.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, oldest first.
        """
        name = check_optional_name(name, "the graph's name")
        return await self._query(drafts.page, name, check_limit(limit), after)

    async def change(
        self, id: str, document: Document, *, generation: int, by: str | None = None
    ) -> GraphDraft:
        """Replaces a draft's document.

        Args:
            id: The draft's id.
            document: YAML or JSON text, a mapping, or a `Path` to a file.
            generation: Its `generation`, as you read it.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The draft, at its next generation.

        Raises:
            Conflict: Somebody has changed it since you read it.
            NotFound: There is no such draft.
            Invalid: The document does not parse, names another graph, or holds a secret.
        """
        read = self._read_draft(id, generation)
        source = await self._publisher.draftable(document)
        return await self._change(drafts.change, *read, source.name, source.text, _who(by))

    async def discard(self, id: str, *, generation: int) -> None:
        """Removes a draft without publishing it.

        Args:
            id: The draft's id.
            generation: Its `generation`, as you read it.

        Raises:
            Conflict: Somebody has changed it since you read it.
            NotFound: There is no such draft.
        """
        await self._change(drafts.discard, *self._read_draft(id, generation))

    async def fork(
        self, name: str, *, revision: int | None = None, by: str | None = None
    ) -> GraphDraft:
        """Makes a draft from a published revision.

        Args:
            name: The graph's name.
            revision: A revision's number. By default the active one, or else the latest.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The new draft, which remembers its base.

        Raises:
            NotFound: There is no such graph or revision.
        """
        return await self._change(drafts.fork, _name(name), _optional(revision), _who(by))

    async def fork_draft(self, id: str, *, by: str | None = None) -> GraphDraft:
        """Makes a draft from another draft.

        Args:
            id: The draft's id.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The new draft, which remembers its base.

        Raises:
            NotFound: There is no such draft.
        """
        return await self._change(drafts.fork_draft, check_name(id, "the draft id"), _who(by))

    # Revisions

    async def publish(
        self, id: str, *, generation: int, activate: bool = False, by: str | None = None
    ) -> Revision:
        """Validates a draft and makes it the next revision, pinning the graphs that it calls.

        Args:
            id: The draft's id.
            generation: Its `generation`, as you read it.
            activate: Whether new runs use it from now on.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The revision. The draft is removed.

        Raises:
            NotFound: There is no such draft.
            Invalid: The draft is not valid. `problems` says why.
            Conflict: Somebody has changed the draft since you read it, or the graph is archived.
        """
        read, who = self._read_draft(id, generation), _who(by)
        draft = await self._query(drafts.current, *read)
        [ready] = await self._publisher.prepare([draft.source])
        return await self._change(publishing.publish, ready, who, bool(activate), read)

    async def deploy(
        self, document: Document, *, activate: bool = True, by: str | None = None
    ) -> Revision:
        """Publishes a document in one step, with no draft.

        Args:
            document: YAML or JSON text, a mapping, or a `Path` to a file.
            activate: Whether new runs use it from now on.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The revision.

        Raises:
            Invalid: The document is not valid. `problems` says why.
            Conflict: The graph is archived.
        """
        who = _who(by)
        [ready] = await self._publisher.prepare([document])
        return await self._change(publishing.publish, ready, who, bool(activate))

    async def activate(
        self, name: str, revision: int | None, *, replacing: int | None, by: str | None = None
    ) -> Graph:
        """Chooses the revision that new runs use. Live runs keep their own.

        Args:
            name: The graph's name.
            revision: Its number, or `None` for none.
            replacing: The number of the one that is active now, or `None` if none is.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The graph as it is now.

        Raises:
            NotFound: There is no such graph or revision.
            Conflict: `replacing` is not the active one, or the graph is archived.
        """
        numbers = _optional(revision), _optional(replacing, "replacing")
        return await self._change(revisions.activate, _name(name), *numbers, _who(by))

    async def archive(self, name: str, *, by: str | None = None) -> Graph:
        """Blocks publishing, activating and starting. History and runs stay as they are.

        Args:
            name: The graph's name.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The graph as it is now.

        Raises:
            NotFound: There is no such graph.
        """
        return await self._change(revisions.set_archived, _name(name), True, _who(by))

    async def restore(self, name: str, *, by: str | None = None) -> Graph:
        """Undoes `archive`.

        Args:
            name: The graph's name.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The graph as it is now.

        Raises:
            NotFound: There is no such graph.
        """
        return await self._change(revisions.set_archived, _name(name), False, _who(by))

    async def get(self, name: str) -> Graph:
        """Reads where a graph stands.

        Args:
            name: The graph's name.

        Returns:
            The graph, with the numbers of its active and its latest revision.

        Raises:
            NotFound: There is no such graph.
        """
        return await self._query(revisions.graph, _name(name))

    async def list(self, *, limit: int = 100, after: str | None = None) -> Page[Graph]:
        """Lists the tenant's graphs, archived ones too.

        Args:
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, by name.
        """
        return await self._query(revisions.graphs, check_limit(limit), after)

    async def revision(self, name: str, number: int | None = None) -> Revision:
        """Reads a published document.

        Args:
            name: The graph's name.
            number: The revision's number. By default the active one, or else the latest.

        Returns:
            The revision.

        Raises:
            NotFound: There is no such graph or revision.
        """
        return (await self._query(revisions.get, _name(name), _optional(number))).record

    async def revisions(
        self, name: str, *, limit: int = 100, after: str | None = None
    ) -> Page[Revision]:
        """Lists a graph's revisions.

        Args:
            name: The graph's name.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them, newest first.

        Raises:
            NotFound: There is no such graph.
        """
        return await self._query(revisions.page, _name(name), check_limit(limit), after)

    async def history(
        self, name: str, *, limit: int = 100, after: str | None = None
    ) -> Page[GraphChange]:
        """Lists who published, activated and archived a graph.

        Args:
            name: The graph's name.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of its log, newest first.

        Raises:
            NotFound: There is no such graph.
        """
        return await self._query(revisions.history, _name(name), check_limit(limit), after)

    async def diagram(self, name: str, *, revision: int | None = None) -> Diagram:
        """Reads the shape of a revision.

        Args:
            name: The graph's name.
            revision: A revision's number. By default the active one, or else the latest.

        Returns:
            Its nodes and edges, which `mermaid()` draws.

        Raises:
            NotFound: There is no such graph or revision.
        """
        return await self._query(revisions.diagram, _name(name), _optional(revision))

    async def diff(self, name: str, old: int, new: int) -> builtins.list[Difference]:
        """Compares two revisions in what they do. Titles and layout do not count.

        Args:
            name: The graph's name.
            old: The number of one revision.
            new: The number of the other.

        Returns:
            What was added, removed or changed.

        Raises:
            NotFound: There is no such graph or revision.
        """
        return await self._query(exchange.diff, _name(name), _number(old), _number(new))

    async def export(self, name: str, *, revision: int | None = None) -> dict[str, Any]:
        """Gathers revisions with the graphs that they pin, without runs or presets.

        Args:
            name: The graph's name.
            revision: Only the one with this number. By default all.

        Returns:
            JSON data for `import_`.

        Raises:
            NotFound: There is no such graph or revision.
        """
        return await self._query(exchange.export, _name(name), _optional(revision))

    async def import_(self, exported: Mapping[str, Any], *, by: str | None = None) -> Graph:
        """Adds the exported revisions that are missing. It activates none, and never overwrites.

        Args:
            exported: What `export` gave.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The graph as it is now.

        Raises:
            Invalid: The data is no export, or was altered.
            Conflict: A revision's number is taken by other content.
        """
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
        """Stores configuration and limits for one revision, under a name.

        Args:
            name: The graph's name.
            preset: The preset's name.
            revision: A revision's number. By default the active one, or else the latest.
            config: Merges over the graph's defaults.
            limits: The limits of the runs that use it.
            generation: To replace a preset, its `generation` as you read it.

        Returns:
            The preset.

        Raises:
            Conflict: Somebody has changed it since you read it.
            NotFound: There is no such graph or revision.
            Invalid: The configuration does not fit the graph's schema.
        """
        content = presets.content(config, limits)
        numbers = _optional(revision), _optional(generation, "the generation")
        return await self._change(presets.put, *self._preset(name, preset), content, *numbers)

    async def preset(self, name: str, preset: str) -> Preset:
        """Reads a preset.

        Args:
            name: The graph's name.
            preset: The preset's name.

        Returns:
            The preset, with its current generation.

        Raises:
            NotFound: The graph has no such preset.
        """
        return await self._query(presets.get, *self._preset(name, preset))

    async def presets(
        self, name: str, *, limit: int = 100, after: str | None = None
    ) -> Page[Preset]:
        """Lists a graph's presets.

        Args:
            name: The graph's name.
            limit: The most to give, up to 1,000.
            after: The `next` of the page before.

        Returns:
            A page of them.
        """
        return await self._query(presets.page, _name(name), check_limit(limit), after)

    async def delete_preset(self, name: str, preset: str, *, generation: int) -> None:
        """Removes a preset. Runs that began with it keep their configuration.

        Args:
            name: The graph's name.
            preset: The preset's name.
            generation: Its `generation`, as you read it.

        Raises:
            Conflict: Somebody has changed it since you read it.
            NotFound: The graph has no such preset.
        """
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
        """Validates graphs that call each other together, and writes all their drafts or none.

        Args:
            name: The package's name.
            documents: A folder of them, or the documents themselves.
            generation: To replace drafts that were applied before, the package's `generation`.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The package, with its drafts.

        Raises:
            Invalid: A document is not valid. `problems` says why.
            Conflict: Somebody has changed the package since you read it.
        """
        name, who = check_name(name, "the package's name"), _who(by)
        generation = _optional(generation, "the generation")
        ready = await self._publisher.prepare(reading.members(documents))
        return await self._change(packages.apply, name, generation, ready, who)

    async def publish_package(
        self, name: str, *, generation: int, activate: bool = False, by: str | None = None
    ) -> Package:
        """Publishes all of a package's drafts or none, each pinned to the others.

        Args:
            name: The package's name.
            generation: Its `generation`, as you read it.
            activate: Whether new runs use them from now on.
            by: Who does it, for the record. Defaults to the system user.

        Returns:
            The package, with the digests of what was published.

        Raises:
            Conflict: Somebody has changed it since you read it.
            NotFound: There is no such package.
            Invalid: A draft is no longer valid. `problems` says why.
        """
        read, who = self._read_package(name, generation), _who(by)
        package = await self._query(packages.pending, *read)
        ready = await self._publisher.prepare([draft.source for draft in package.drafts])
        return await self._change(packages.publish, *read, ready, who, bool(activate))

    async def discard_package(self, name: str, *, generation: int) -> None:
        """Removes a package's drafts. What it has published stays.

        Args:
            name: The package's name.
            generation: Its `generation`, as you read it.

        Raises:
            Conflict: Somebody has changed it since you read it.
            NotFound: There is no such package.
        """
        await self._change(packages.discard, *self._read_package(name, generation))

    async def package(self, name: str) -> Package:
        """Reads a package.

        Args:
            name: The package's name.

        Returns:
            The package, with its current generation.

        Raises:
            NotFound: There is no such package.
        """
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
        """Starts a run as `app.start` does, but from a numbered revision or a preset if given.

        Args:
            name: The graph's name.
            input: The graph's input.
            revision: The revision's number. By default the active one.
            preset: The preset's name.
            **options: Those of `app.start`. Where the preset also sets a limit, the tighter one
                holds.

        Returns:
            A handle, whose `result()` waits for the run to end.

        Raises:
            NotFound: There is no such graph, revision or preset.
            Invalid: The input does not fit the graph's schema.
            Conflict: The graph is archived, or the key or the exclusive name is taken.
        """
        chosen = _optional(revision), check_optional_name(preset, "the preset")
        setup, limits = await self._query(starting.chosen, _name(name), *chosen)
        launch = setup.given(input).launch(self._registry, INTERPRETER, limits)
        return await self._launch(launch, **options)

    async def of_run(self, run_id: str) -> RunGraph | None:
        """Shows how far a run has come in its graph.

        Args:
            run_id: The run's id.

        Returns:
            The graph with each node's state, or `None` for a run of a Python workflow.

        Raises:
            NotFound: There is no such run.
            Forgotten: The run's payloads have been erased.
        """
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
        """Changes the graph of one live run.

        Args:
            run_id: The run's id.
            changes: A document with `nodes` to add or replace, `edges` to add, `remove` with
                `nodes` and `edges`, and perhaps new `entries` and `exits`.
            revision: The `revision` that `of_run` gave.
            id: A name for this edit. Repeating it under that name changes nothing.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The run's new revision.

        Raises:
            NotFound: There is no such run.
            Invalid: The graph would no longer be valid.
            Conflict: `revision` is stale, or a node that it touches is at work.
            AlreadyFinal: The run has ended, or has nothing left to do.
            Denied: It adds a task above the run's ceiling, or comes from a call of another run.
        """
        edit = editing.Edit(
            check_name(run_id, "the run id"),
            check_optional_name(id, "the edit's id"),
            _number(revision),
            Attribution.of(by, reason),
        )
        return await editing.edit(self._session, self._publisher, edit, changes)

    async def continue_run(
        self, run_id: str, *, passes: int, by: str | None = None
    ) -> RunHandle[Any]:
        """Starts a run that takes an exhausted loop up again.

        Args:
            run_id: The run's id.
            passes: How many more passes it gets.
            by: Who starts it. By default the old run's starter.

        Returns:
            A handle on the new run. Asking again gives the same one.

        Raises:
            NotFound: There is no such run.
            Invalid: It is no run of a graph.
            Conflict: The run has exhausted no loop, or was continued with another number.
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
