"""One attempt of an effect. It says "did not happen" only when sure, and else reports doubt."""

import asyncio
import inspect
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from casework.engine.worker import offspring
from casework.engine.worker.attempts import Attempt
from casework.engine.worker.invoking import NotSent, ThreadOutcome
from casework.errors import Invalid
from casework.journal.records import Cause, Doubted, Missed, Record, Setback
from casework.runs.outputs import Origin

_UNWIND_SECONDS = 1.0
# An error caused by one of these says that the attempt was interrupted, not that it was refused.
_CONTROL_FLOW = (SystemExit, KeyboardInterrupt, GeneratorExit)


class EffectAttempt(Attempt):
    is_effect = True
    #: Why casework cancelled it, if it did.
    _interrupted: Cause | None = None
    #: Whether its worker stopped waiting before the attempt could no longer send.
    _left_running = False
    _left_work = False

    @property
    def origin(self) -> Origin:
        return self._about._origin

    @property
    def timeout(self) -> int:
        return self._definition.timeout or 0

    async def _run(self) -> None:
        try:
            try:
                result = await self._invoke(self._definition.body)
            finally:
                offspring.current.set(None)
        except NotSent:
            self._end(self._unsent())
        except BaseException as error:
            await self._end_after(error)
        else:
            self._end(self._returned(result))

    def _returned(self, result: Any) -> Record:
        try:
            return self._success(self._stored(result))
        except Exception as error:
            why = f"storing its result raised {type(error).__name__}"
            if isinstance(error, Invalid):  # the path may hold keys, which are content
                why = str(error).replace(f" at {getattr(error, 'path', None)} ", " ")
            record = self._setback(Doubted, Cause.UNSTORABLE, self._failure(error))
            record.quiet, record.why = record.at, why[:300]
            return record

    async def _end_after(self, error: BaseException) -> None:
        """It raised or was cancelled. Only a listed exception, with nothing running, is a no."""
        has_left_work = self._left_work = self._is_working
        may_wait = not (self._thread or isinstance(error, KeyboardInterrupt | GeneratorExit))
        if has_left_work and may_wait and self._interrupted is not Cause.STOPPED:
            self.overdue = True
            self._report(self, self._presumed_doubt(error))
            with suppress(asyncio.CancelledError):
                while self._is_working:
                    await asyncio.sleep(offspring.POLL_SECONDS)
        if self._is_working:  # only the waiting has ended
            self._left_running = True
            self._end(self._presumed_doubt(error, quiet_in=self.timeout))
            self._services.stragglers.add([self])
        elif self._thread:
            self._end(self._thread_report(self._thread))
        elif not self._sent and self._interrupted:
            self._end(self._unsent())
        elif not self._sent:  # a hook has raised
            self._end(self._setback(Missed, Cause.ERROR, self._failure(error)))
        elif has_left_work or self._interrupted:
            self._end(self._failed(error))
        else:
            self._end(self._raised(error))
        if isinstance(error, KeyboardInterrupt):
            raise error

    def _raised(self, error: BaseException) -> Setback:
        listed = isinstance(error, Exception) and not isinstance(error.__cause__, _CONTROL_FLOW)
        if listed and (meaning := self._definition.meaning(error)):
            return self._setback(Missed, meaning, self._failure(error), error)
        return self._failed(error)

    def _failed(self, error: BaseException | None) -> Doubted:
        """The attempt is over, and may have happened."""
        if self._interrupted is Cause.STOPPED:
            record = self._setback(Doubted, Cause.STOPPED)
        elif self._interrupted or error is None:  # it may have raised because it was cancelled
            record = self._setback(Doubted, Cause.TIMEOUT, self._timed_out())
        else:
            record = self._setback(Doubted, Cause.ERROR, self._failure(error), error)
            record.left_work = self._left_work
        # From `quiet` on, it can no longer be sending.
        may_linger = self._offspring is not None and self._offspring.may_linger
        record.quiet = record.at + (self.timeout if may_linger else 0)
        return record

    def _presumed_doubt(self, error: BaseException | None, quiet_in: int | None = None) -> Doubted:
        """The attempt may still send, so its real end is yet to be reported."""
        record = self._failed(error)
        record.presumed, record.quiet = True, None if quiet_in is None else record.at + quiet_in
        return record

    def _thread_report(self, thread: Future[ThreadOutcome]) -> Record:
        if thread.cancelled() or not self._sent:
            return self._unsent()
        result, error = thread.result()
        if error is not None or inspect.isawaitable(result):
            return self._failed(error)
        return self._returned(result)

    def _time_out(self) -> None:
        if self.overdue:
            return
        self.overdue = True
        if self._thread:
            self._give_back_thread()
            self._report_overdue()
        elif self.task.cancel():
            self._interrupted = self._interrupted or Cause.TIMEOUT
            self._services.loop.call_later(_UNWIND_SECONDS, self._report_overdue)

    def _report_overdue(self) -> None:
        if not self.over:
            self._report(self, self._presumed_doubt(None))

    def stop(self) -> None:
        self._interrupted = Cause.STOPPED
        self.task.cancel()

    # As a straggler, on another thread

    @property
    def may_send(self) -> bool:
        return self._is_working or not (self.task.done() or self._services.loop.is_closed())

    def still_running(self, quiet_in: int) -> Record:
        return self._presumed_doubt(None, quiet_in)

    def last_report(self) -> Record | None:
        if not self._left_running:
            return None
        return self._thread_report(self._thread) if self._thread else self._failed(None)
