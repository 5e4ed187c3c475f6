"""An operator's actions on a run, as methods of `app.runs`. `actions.py` explains the marks."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from casework import codec
from casework.clock import Duration, check_when
from casework.db import Transaction
from casework.errors import Invalid, WrongRole
from casework.journal import rows
from casework.journal.records import (
    CancelRequested,
    Detached,
    Granted,
    Limited,
    Moved,
    Paused,
    Repaired,
    Resumed,
    Retried,
    Revoked,
    Trusted,
)
from casework.journal.rows import FINAL, RunRow, RunStatus
from casework.names import check_choice, check_count, check_name, check_optional_name, check_version
from casework.runs import (
    control,
    copies,
    grants,
    history,
    limits,
    listing,
    repair,
    retrying,
    versions,
)
from casework.runs.actions import (
    VERDICT_HINTS,
    Button,
    Hint,
    LimitValue,
    Rule,
    action,
    declared_by,
    perform,
)
from casework.runs.audit import Attribution, AuditStamp
from casework.runs.bulk import Matching
from casework.runs.records import Grant, Intervention, Run
from casework.runs.seen import require_seen
from casework.runs.service import Looking
from casework.tasks.records import Actor
from casework.tasks.service import check_actor


def _is_resumable(run: Run, in_doubt: bool) -> bool:
    stranded = run.status is RunStatus.NEEDS_REPAIR and not in_doubt
    return run.status is RunStatus.PAUSED or bool(run.flag) or stranded


def _cancel_notice(run: Run) -> str:
    if run.status is RunStatus.CANCELLED:
        return "Cancelled."
    return "Cancelling. It ends once its effects are settled and it has cleaned up."


class Runs(Looking):
    """Looks at runs and steers them. `by` defaults to the name of the system user.

    Steering a run that has restarted steers its latest successor.
    """

    def matching(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        case: str | None = None,
        parent: str | None = None,
        ancestor: str | None = None,
        search: str | None = None,
        tags: Mapping[str, str] | None = None,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        error: str | None = None,
    ) -> Matching:
        """Selects runs to count, or to act on together. The filters are those of `list`.

        Args:
            status: A `RunStatus`, `"active"`, `"needs_attention"` or `"stalled"`.
            workflow: Only runs of the workflow with this name.
            case: Only those of the case with this id.
            parent: Only the children of this run.
            ancestor: Only the descendants of this run, at any depth.
            search: Text to look for in the id, key, workflow and label, in any letter case.
            tags: Only runs that have all of these, exactly.
            since: Only those started at or after this instant, or this long ago.
            until: Only those started before this instant, or this long ago.
            error: Only those that failed with an exception whose class has this name.

        Returns:
            The selection. Nothing is read until it is used.

        Raises:
            Invalid: A filter is malformed, or none is given.
        """
        wanted = listing.Filter.of(
            self._session.clock(),
            status=status,
            workflow=workflow,
            case=case,
            parent=parent,
            ancestor=ancestor,
            search=search,
            tags=tags,
            since=since,
            until=until,
            error=error,
        )
        if wanted == listing.Filter():  # a variable that is None must not select every run
            raise Invalid("give at least one filter: the status active selects all live runs")
        return Matching(self._session, self._annotations.call_result, wanted)

    async def interventions(self, id: str) -> list[Intervention]:
        """Reads what operators have done to a run.

        Args:
            id: The run's id.

        Returns:
            Who paused, resumed, cancelled or repaired it, when and why.

        Raises:
            NotFound: There is no such run.
        """
        return await self._read(id, lambda tx, row: history.interventions(tx, row, ACTIONS))

    @action(
        Paused,
        button=Button(
            shown=lambda run, _: run.status not in (*FINAL, RunStatus.PAUSED),
            notice=lambda _: "Paused. It starts nothing new until it is resumed.",
        ),
    )
    async def pause(
        self, id: str, *, by: str | None = None, reason: str | None = None, seen: int | None = None
    ) -> Run:
        """Starts no new attempt in a run.

        Results and events still land, and are used when it is resumed.

        Args:
            id: The run's id.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.
            seen: How many interventions the run had when you looked. With more, it is refused.

        Returns:
            The run as it is now.

        Raises:
            NotFound: There is no such run.
            AlreadyFinal: The run has ended.
            Conflict: Somebody has acted on it since `seen`.
        """
        return await self._steer(id, by, reason, control.pause, seen=seen)

    @action(Resumed, button=Button(shown=_is_resumable, notice=lambda _: "Resumed."))
    async def resume(
        self, id: str, *, by: str | None = None, reason: str | None = None, seen: int | None = None
    ) -> Run:
        """Lets a run go on.

        This lifts a pause, replays a run whose code has been put right, or acknowledges a flag.

        Args:
            id: The run's id.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.
            seen: How many interventions the run had when you looked. With more, it is refused.

        Returns:
            The run as it is now.

        Raises:
            NotFound: There is no such run.
            Forgotten: It needs a memory that has been erased, and can only be cancelled.
            Conflict: Somebody has acted on it since `seen`.
        """
        return await self._steer(id, by, reason, control.resume, seen=seen)

    @action(
        CancelRequested,
        button=Button(shown=lambda run, _: run.status not in FINAL, notice=_cancel_notice),
    )
    async def cancel(
        self,
        id: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        force: bool = False,
        seen: int | None = None,
    ) -> Run:
        """Cancels a run and its descendants.

        This cannot be undone. An effect in flight is never interrupted. The workflow gets
        `CancelledError` once, and may make further calls to compensate. A large tree is cancelled
        in portions, which a worker finishes if this is cut short.

        Args:
            id: The run's id.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.
            force: Runs no more workflow code, and so no compensation.
            seen: How many interventions the run had when you looked. With more, it is refused.

        Returns:
            The run as it is now, which may still be live.

        Raises:
            NotFound: There is no such run.
            AlreadyFinal: The run has ended in another way.
            Conflict: Somebody has acted on it since `seen`.
        """
        work = partial(control.cancel, force=bool(force))
        return await self._steer(id, by, reason, work, seen=seen)

    @action(
        Repaired,
        button=Button(shown=lambda _, in_doubt: in_doubt, notice=lambda _: "Repaired."),
        doubt=Hint(metavar="ID"),
        **VERDICT_HINTS,
    )
    async def repair(
        self,
        id: str,
        verdict: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        result: Any = None,
        call: int | None = None,
        attempt: int | None = None,
        doubt: str | None = None,
    ) -> Run:
        """Settles a call in doubt.

        Name the `call`, its last `attempt` and its `doubt` as the run's history showed them, and
        it is refused once the call has gone on to another doubt. Repeating it changes nothing.

        Args:
            id: The run.
            verdict: `"succeeded"`: it happened, and the workflow gets the result. `"failed"`: it
                did not, and the workflow gets `CallFailed`. `"retry"`: it did not, and is tried
                again. `"cancel"`: the call is abandoned, and the run is cancelled.
            by: Who gives it.
            reason: How you know. It must be given.
            result: For `"succeeded"`, what the call would have returned.
            call: The call's id. It is needed if several are in doubt.
            attempt: The number of the call's last attempt when you looked. It is needed if the
                call has had a verdict before.
            doubt: The call's `doubt` when you looked. It also tells an operation's submit from its
                job, and a store from its restored copy. It is needed for a job whose submit has
                had a verdict.

        Returns:
            The run as it is now.

        Raises:
            Conflict: The call is not in doubt, or has gone on since the attempt or doubt named.
            Invalid: An argument is malformed, or the result does not fit the call's annotation.
            NotFound: There is no such run or call.
            Forgotten: The run has been erased.
        """
        chosen = repair.check_verdict(verdict, reason, result)
        if call is not None:
            check_count(call, "call", 1, 2**62)
        if attempt is not None:
            check_count(attempt, "attempt", 1, 2**62)
        about = repair.About(id, call, attempt, check_optional_name(doubt, "the doubt"))

        def work(tx: Transaction, row: RunRow, stamp: AuditStamp) -> None:
            shape_of = self._annotations.call_result
            repair.repair(tx, row, stamp, chosen, about=about, result=result, shape_of=shape_of)

        return await self._steer(id, by, reason, work)

    @action(
        Retried,
        button=Button(
            shown=lambda run, _: run.status is RunStatus.FAILED and not run.erased,
            notice=lambda _: "Retrying from where it failed.",
            primary=True,
        ),
    )
    async def retry(
        self, id: str, *, by: str | None = None, reason: str | None = None, seen: int | None = None
    ) -> Run:
        """Lets a failed run go on from where it failed.

        Finished calls are not made again. It is refused once the run has compensated.

        Args:
            id: The run's id.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.
            seen: How many interventions the run had when you looked. With more, it is refused.

        Returns:
            The run as it is now.

        Raises:
            NotFound: There is no such run.
            Conflict: It cannot safely go on, as when it may have compensated. The message says why.
            AlreadyFinal: It ended in another way than by failing.
            Forgotten: Its payloads have been erased.
        """
        return await self._steer(id, by, reason, retrying.retry, takes_name=True, seen=seen)

    @action(Detached)
    async def detach(self, id: str, *, by: str | None = None, reason: str | None = None) -> Run:
        """Frees the exclusive name of a run that needs repair.

        Args:
            id: The run's id.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The run as it is now.

        Raises:
            NotFound: There is no such run.
            Conflict: It has no exclusive name, or needs no repair.
        """
        return await self._steer(id, by, reason, control.detach)

    @action(Moved, detail="from version {old} to {new}", version=Hint(none_flag="unversioned"))
    async def move(
        self,
        id: str,
        version: int | str | None,
        *,
        by: str | None = None,
        reason: str | None = None,
    ) -> Run:
        """Hands a run to another version of its workflow.

        That version must be able to replay it. No worker may be at work on the run, and none of
        its effects or operations may be unsettled.

        Args:
            id: The run's id.
            version: That version, or `None` for the workflow that has no version.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The run as it is now.

        Raises:
            NotFound: There is no such run.
            Conflict: A worker is at work on it, or an effect or an operation is unsettled.
        """
        work = partial(versions.move, version=check_version(version))
        return await self._steer(id, by, reason, work)

    @action(
        Limited,
        detail="{limit} from {old} to {new}",
        button=Button(
            shown=lambda run, _: run.status is RunStatus.PAUSED,
            notice=lambda _: "The limit is raised.",
        ),
        name=Hint(metavar="LIMIT"),
        old=Hint(LimitValue),
        new=Hint(LimitValue),
    )
    async def raise_limit(
        self,
        id: str,
        name: str,
        *,
        old: Any,
        new: Any,
        by: str | None = None,
        reason: str | None = None,
        seen: int | None = None,
    ) -> Run:
        """Raises one of a run's limits.

        This ends the pause that the limit caused.

        Args:
            id: The run's id.
            name: Which limit: `deadline`, `attempts`, `concurrency`, `depth`, `descendants`,
                `spend`, `ceiling`, `tree_attempts` or `tree_spend`.
            old: Its value as you read it, so that two operators cannot both add to it.
            new: The higher value.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.
            seen: How many interventions the run had when you looked. With more, it is refused.

        Returns:
            The run as it is now.

        Raises:
            NotFound: There is no such run.
            Conflict: The limit is no longer `old`.
            Invalid: `new` is not higher, or would take a child past its parent's limit.
            AlreadyFinal: The run has ended.
        """
        check_choice(name, limits.NAMES, "the limit")
        work = partial(limits.raise_limit, name=name, old=old, new=new)
        return await self._steer(id, by, reason, work, seen=seen)

    @action(Trusted)
    async def clear_copy(self, id: str, *, by: str | None = None, reason: str | None = None) -> Run:
        """Vouches that a restored run went no further elsewhere.

        Its new effects then no longer start in doubt. It stays paused until it is resumed.

        Args:
            id: The run's id.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The run as it is now.

        Raises:
            NotFound: There is no such run.
        """
        return await self._steer(id, by, reason, copies.clear)

    @action(
        Granted,
        detail="grant {grant}, for {effect}",
        scope="decide",
        path="grants",
        effect=Hint(str),
        uses=Hint(none_flag="unlimited"),
    )
    async def grant(
        self,
        id: str,
        effect: Callable[..., Any] | str,
        actor: Actor,
        *,
        uses: int | None = 1,
        expires_at: datetime | Duration | None = None,
        arguments: Mapping[str, Any] | None = None,
        reason: str | None = None,
    ) -> Grant:
        """Approves a run's next calls of an effect in advance.

        A call that already waits in a task is not covered: decide that task.

        Args:
            id: The run's id.
            effect: The effect's name. The library also takes the function.
            actor: Who approves.
            uses: How many calls it covers, or `None` for any number.
            expires_at: When it ends. By default it never does.
            arguments: It covers only calls that have these arguments, by name.
            reason: Why, for the record.

        Returns:
            The grant.

        Raises:
            NotFound: There is no such run.
            Excluded: This person started the run.
            WrongRole: This person has none of the roles that the effect's approval needs.
            AlreadyFinal: The run has ended.
        """
        check_name(id, "the run id")
        attribution = Attribution.of(check_actor(actor).name, reason)
        name = effect if isinstance(effect, str) else getattr(effect, "_casework_name", None)
        facts: dict[str, Any] = {"effect": check_name(name, "the effect"), "roles": actor.roles}  # type: ignore[arg-type]
        roles = self._annotations.approver_roles(facts["effect"])
        if roles and set(roles).isdisjoint(actor.roles):
            raise WrongRole(f"{name} needs one of the roles {', '.join(roles)}", roles=roles)
        if uses is not None:
            facts["uses"] = check_count(uses, "uses", 1, 10**9)
        if expires_at is not None:
            facts["expires"] = check_when(expires_at, "expires_at")(self._session.clock())
        if not isinstance(arguments, Mapping | None):
            raise Invalid("arguments must be a mapping from names to values")
        trees = {
            check_name(key, "an argument's name"): codec.encode(value, None, f"the argument {key}")
            for key, value in (arguments or {}).items()
        }
        return await self._session.change(
            lambda tx, scope: grants.give(
                tx, rows.lock_latest(tx, scope.tenant, id), attribution.at(scope.now), facts, trees
            )
        )

    @action(Revoked, detail="grant {grant}", scope="decide", path="grants/{grant}/revoke")
    async def revoke(
        self, id: str, grant: int, *, by: str | None = None, reason: str | None = None
    ) -> Run:
        """Ends a grant.

        Calls that have used it already go on.

        Args:
            id: The run's id.
            grant: The grant's number.
            by: Who does it, for the record. Defaults to the system user.
            reason: Why, for the record.

        Returns:
            The run as it is now.

        Raises:
            NotFound: There is no such run or grant.
        """
        work = partial(grants.revoke, number=check_count(grant, "the grant", 1, 2**62))
        return await self._steer(id, by, reason, work)

    async def _steer(
        self,
        run_id: str,
        by: str | None,
        reason: str | None,
        rule: Rule,
        *,
        takes_name: bool = False,
        seen: int | None = None,
    ) -> Run:
        run_id, attribution = check_name(run_id, "the run id"), Attribution.of(by, reason)
        if seen is not None:
            check_count(seen, "seen", 0, 2**62)

        def guarded(tx: Transaction, row: RunRow, stamp: AuditStamp) -> None:
            if seen is not None:  # of a successor, nothing was seen
                require_seen(tx, row, seen if row.id == run_id else 0, ACTIONS)
            rule(tx, row, stamp)

        return await perform(self._session, run_id, attribution, guarded, takes_name=takes_name)


ACTIONS = declared_by(Runs)
