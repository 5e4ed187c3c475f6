"""Random sequences of operations, compared with a model that has no SQL and no shortcuts."""

import random
from dataclasses import dataclass, field

import pytest

from casework import CaseworkError

from support.memories import WHY

SUBJECTS, WORDS = ["ada", "ada", "ada", "bob"], ["tea", "чай", "茶"]
LEVELS = ["public", "internal", "confidential", "secret"]


class Refused(Exception):
    pass


@dataclass
class Entry:
    subject: str
    count: int = 0
    #: Those that still have content: (untrusted, sensitivity, word) by number.
    versions: dict = field(default_factory=dict)
    created: int = 0
    hard: float = 0
    window: float = 0
    end: float = 0


class Model:
    def __init__(self):
        self.now, self.entries, self.links, self.held = 0, {}, set(), set()

    def stored(self, name):
        if name not in self.entries:
            raise Refused("NotFound")
        if not self.entries[name].versions:
            raise Refused("Forgotten")
        return self.entries[name]

    def live(self, name):
        if self.stored(name).end <= self.now:
            raise Refused("Forgotten")
        return self.entries[name]

    def current(self):
        return {name: e for name, e in self.entries.items() if e.versions and e.end > self.now}

    def write(self, name, subject, marks, sources, hard, window):
        untrusted, level, word = marks
        if name in self.entries and self.live(name).subject != subject:
            raise Refused("Conflict")
        for source, number in sources:
            if self.live(source).subject != subject:
                raise Refused("Invalid")
            if not (found := self.entries[source].versions.get(number)):
                raise Refused("Forgotten")
            untrusted, level = max(untrusted, found[0]), max(level, found[1])
        entry = self.entries.setdefault(name, Entry(subject))
        entry.count += 1
        entry.versions[entry.count] = (untrusted, level, word)
        entry.created, entry.hard = self.now, self.now + (hard or float("inf"))
        entry.window = window or float("inf")
        entry.end = min(entry.hard, self.now + entry.window)
        self.links |= {(source, (name, entry.count)) for source in sources}
        return entry.count, untrusted, level

    def touch(self, name):
        entry = self.current().get(name)
        if entry and (end := min(entry.hard, self.now + entry.window)) > entry.end:
            entry.end = end
            return 1
        return 0

    def hold(self, name, wanted):
        self.stored(name)
        changed = (name in self.held) != wanted
        (self.held.add if wanted else self.held.discard)(name)
        return changed

    def whole(self, names):
        return {(name, n + 1) for name in names for n in range(self.entries[name].count)}

    def erase(self, names, *, cascade=False):
        doomed, before = self.whole(self.entries.keys() & set(names)), None
        while cascade and doomed != before:
            before = set(doomed)
            doomed |= {derived for source, derived in self.links if source in doomed}
            doomed |= self.whole(
                name for name, e in self.entries.items() if e.versions and (name, e.count) in doomed
            )
        lost = {}
        for name, number in sorted(doomed):
            if number in self.entries[name].versions:
                lost[name] = (*lost.get(name, ()), number)
        if self.held & lost.keys():
            raise Refused("OnHold")
        for name, number in doomed:
            self.entries[name].versions.pop(number, None)
        return lost

    def sweep(self):
        return len(self.erase(self.entries.keys() - self.current().keys() - self.held))

    def recall(self, subject, word):
        ranked = sorted(
            (e.versions[e.count][0], -e.created, name, e.count)
            for name, e in self.current().items()
            if e.subject == subject and word in (None, e.versions[e.count][2])
        )
        return [each[2:] for each in ranked[:10]]


class Trial:
    """Each move gives what the app does, what the model does, and how to read the app's answer."""

    def __init__(self, app, clock, seed):
        self.memory, self.clock, self.chance = app.memory, clock, random.Random(seed)
        self.model, self.written = Model(), []

    def name(self):
        """Mostly a recent id, so that ids are revised, and the forgotten ones drop out of use."""
        newest = len(self.model.entries)
        return f"m{self.chance.randint(max(0, newest - 7), newest)}"

    def write(self):
        pick = self.chance.choice
        name = pick([self.name(), self.name(), f"m{len(self.model.entries)}"])
        subject, marks = pick(SUBJECTS), (pick([0, 0, 1]), pick([0, 0, 1, 2, 3]), pick(WORDS))
        recent = self.written[-8:]
        sources = self.chance.sample(recent, min(len(recent), pick([0, 1, 1, 2])))
        hard, window = pick([None] * 5 + [8]), pick([None] * 3 + [4])

        def read(memory):
            self.written.append(memory)
            return memory.version, memory.trust == "untrusted", LEVELS.index(memory.sensitivity)

        real = self.memory.remember(
            marks[2],
            id=name,
            subject=subject,
            purpose="care",
            trust=["trusted", "untrusted"][marks[0]],
            sensitivity=LEVELS[marks[1]],
            derived_from=sources,
            expires_at=hard,
            keep_for=window,
        )
        named = [(source.id, source.version) for source in sources]
        return real, lambda: self.model.write(name, subject, marks, named, hard, window), read

    def forget(self):
        name, cascade = self.name(), self.chance.random() < 0.7
        real = self.memory.forget(name, cascade=cascade)
        return real, lambda: self.model.erase([name], cascade=cascade), lambda got: got.memories

    def forget_subject(self):
        names = [name for name, entry in self.model.entries.items() if entry.subject == "bob"]
        real = self.memory.forget_subject("bob")
        return real, lambda: self.model.erase(names), lambda got: got.memories

    def hold(self):
        name = self.name()
        return self.memory.hold(name, **WHY), lambda: self.model.hold(name, True), bool

    def release(self):
        name = min(self.model.held, default=self.name())
        return self.memory.release_hold(name), lambda: self.model.hold(name, False), bool

    def touch(self):
        name = self.name()
        return self.memory.touch([name]), lambda: self.model.touch(name), int

    def sweep(self):
        return self.memory.sweep(), self.model.sweep, lambda got: got.forgotten

    def recall(self):
        subject, word = self.chance.choice(SUBJECTS), self.chance.choice([None, None, *WORDS])
        return (
            self.memory.recall(subject, query=word),
            lambda: self.model.recall(subject, word),
            lambda got: [(memory.id, memory.version) for memory in got],
        )

    async def step(self):
        if self.chance.random() < 0.2:
            self.clock.advance(seconds=1)
            self.model.now += 1
        weights = {self.write: 24, self.recall: 8, self.forget: 3, self.touch: 4, self.sweep: 1}
        weights |= {self.hold: 1, self.release: 1, self.forget_subject: 0.5}
        (move,) = self.chance.choices(list(weights), list(weights.values()))
        real, modelled, read = move()
        try:
            expected = modelled()
        except Refused as refusal:
            expected = str(refusal)
        try:
            found = read(await real)
        except CaseworkError as refusal:
            found = type(refusal).__name__
        assert found == expected, move.__name__


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]
)
async def test_memory_does_as_its_model_does(app, clock, seed):
    trial = Trial(app, clock, seed)
    for _ in range(300):
        await trial.step()
    kept = {name: tuple(e.versions) for name, e in trial.model.entries.items() if e.versions}
    for name in trial.model.held:
        await app.memory.release_hold(name)
    ada, bob = [await app.memory.forget_subject(subject) for subject in ("ada", "bob")]
    assert ada.memories | bob.memories == kept
