"""The limits that a run is under, as its records hold them."""

from typing import Any, NamedTuple

#: From the lowest to the highest.
CEILINGS = ("none", "read_only", "mutating")


class Terms(NamedTuple):
    deadline: int | None = None
    attempts: int = 1_000_000
    concurrency: int = 100
    #: How many levels of descendants it may have.
    depth: int = 8
    descendants: int = 100_000
    spend: str | None = None
    ceiling: str = "mutating"
    tree_attempts: int | None = None
    tree_spend: str | None = None
    #: The runs, itself or ancestors, whose tallies it counts in.
    trees: tuple[str, ...] = ()

    @classmethod
    def of(cls, facts: dict[str, Any]) -> "Terms":
        return cls(**{**facts, "trees": tuple(facts.get("trees", ()))})

    def facts(self) -> dict[str, Any]:
        defaults = self._field_defaults
        return {name: value for name, value in self._asdict().items() if value != defaults[name]}

    @property
    def metered(self) -> bool:
        """Whether each attempt has to be counted in the database."""
        return self.tree_attempts is not None or self.tree_spend is not None


USUAL = Terms()
