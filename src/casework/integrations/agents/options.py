"""The options that every adapter takes."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any, TypedDict

from casework.api.app import App
from casework.api.decorators import EffectOptions
from casework.clock import Duration, from_duration
from casework.errors import Invalid
from casework.integrations.agents import engine, spend
from casework.names import check_count, check_name, check_names

_MAX_RETRIES = 1_000_000
_NEARLY = 0.8


class DurableOptions(TypedDict, total=False):
    """The options of every adapter's `Durable`.

    Attributes:
        effects: By a tool's name, the options of `app.effect` for it. Each of these tools is an
            effect, so `{}` is enough to keep one from being repeated.
        approvers: The roles that may decide a tool's task. Without them, the run must be started
            with `by=`.
        approve_within: After so long without a decision, the tool's call is denied.
        price: Gives what a response adds to the run's spend, in place of its list price in US
            dollars. Before each request it is also given a made-up response, for an estimate.
        retries: Further attempts of a model request that met a rate limit or an outage, 3 by
            default.
        stream: Whether the model's output, tools' results, waits for approval and the end of each
            turn go to `app.runs.stream`.
    """

    effects: Mapping[str, EffectOptions] | None
    approvers: Iterable[str]
    approve_within: Duration | None
    price: Callable[[Any], Decimal | float] | None
    retries: int
    stream: bool


class Options:
    """`DurableOptions`, checked, with the app."""

    def __init__(
        self,
        app: App,
        *,
        effects: Mapping[str, EffectOptions] | None = None,
        approvers: Iterable[str] = (),
        approve_within: Duration | None = None,
        price: Callable[[Any], Decimal | float] | None = None,
        retries: int = 3,
        stream: bool = False,
    ) -> None:
        if not isinstance(app, App):
            raise Invalid(f"Durable takes the App, not {type(app).__name__}")
        if price is not None and not callable(price):
            raise Invalid("price must be a function from a model's response to an amount")
        if approve_within is not None:
            from_duration(approve_within, "approve_within", allow_zero=False)
        self.app = app
        self.effects = _check_effects({} if effects is None else effects)
        self.approvers, self.approve_within = check_names(approvers, "approvers"), approve_within
        self.price, self.stream = price, bool(stream)
        self.retries = check_count(retries, "retries", 0, _MAX_RETRIES)
        spend.watch_frameworks()  # now, so that a worker seldom has to import an adapter

    def require_tools(self, tools: list[str], *, complete: bool) -> None:
        """A misspelt name would leave its tool unprotected.

        Where more tools may turn up, only a name that nearly matches an unlisted one is refused.
        """
        unknown = self.effects.keys() - tools
        if not complete:
            unlisted = [each.casefold() for each in tools if each not in self.effects]
            near = partial(difflib.get_close_matches, possibilities=unlisted, cutoff=_NEARLY)
            unknown = {name for name in unknown if near(name.casefold())}
        if unknown:
            known = ", ".join(sorted(tools)[:20]) or "none"
            raise Invalid(f"effects names {min(unknown)!r}, which is no tool; there are: {known}")


def _check_effects(effects: Any) -> dict[str, dict[str, Any]]:
    shape = "effects must map each tool's name to a dict of app.effect's options"
    if not isinstance(effects, Mapping):
        raise Invalid(shape)
    for tool, options in effects.items():
        if not isinstance(options, Mapping):
            raise Invalid(shape)
        if unknown := options.keys() - (EffectOptions.__optional_keys__ - {"ignore"}):
            raise Invalid(f"effects gives the tool {tool} the unknown option {min(unknown)!r}")
        engine.effect_options(options)
    return {check_name(tool, "a tool's name"): dict(options) for tool, options in effects.items()}
