import re

import pytest
import typer

import casework

from support import cli_reference, surface
from support.surface import DOORS, FOLDER, commands, library, printed, routes


@pytest.mark.parametrize(
    "door", [pytest.param(door, marks=[pytest.mark.slow] * (door == "json")) for door in DOORS]
)
def test_what_was_released_is_still_there_and_what_is_public_is_recorded(door):
    surface.check(FOLDER / f"{door}.txt", DOORS[door]())


def test_users_can_name_every_type_that_they_are_given():
    record = (FOLDER / "library.txt").read_text("utf-8")
    types = " ".join(re.findall(r"(?:-> |\.[a-z_]+: )([^=\n]*)$", record, re.M))
    foreign = (
        "AbstractContextManager Any AsyncIterator Callable Decimal FastAPI FunctionToolset Iterable"
        " Iterator Literal Logger LoggerAdapter Mapping MetaData Never NoReturn RunResult"
    )
    exported = re.findall(r"^(?:[a-z_.]+\.)?(\w+) is a ", record, re.M)
    known = {*casework.__all__, *foreign.split(), *exported}
    known.add("EffectOptions")  # users write it, as a plain dict, and are never given one
    assert set(re.findall(r"\b[A-Z]\w+", types)) - known == {"None", "Self", "UUID"}


@pytest.fixture
def released(tmp_path):
    """Records some lines, and gives a function that returns the complaint about them now."""

    def release(lines):
        def complaint():
            with pytest.raises(AssertionError) as failure:
                surface.check(record, lines())
            return str(failure.value)

        (record := tmp_path / "record.txt").touch()
        surface.update(record, lines(), changelog="")
        surface.check(record, lines())
        return complaint

    return release


def test_a_removal_a_change_and_a_leak_in_the_library_are_caught(released, monkeypatch):
    calendar = casework.Calendar
    complaint = released(lambda: library.of_class("Calendar", calendar))

    def is_working_day(self, day, *, strictly) -> bool: ...

    def spare(self): ...

    for change, arguments, said in [
        ("delattr", (calendar, "add"), r"gone or changed.*Calendar.add\(instant\)"),
        ("setitem", (calendar.add.__kwdefaults__, "days", 1), "gone or changed.*add: days=None"),
        ("setattr", (calendar, "is_working_day", is_working_day), "gone or changed.*working_day"),
        ("setattr", (calendar, "spare", spare, False), r"not recorded.*Calendar.spare\(\)"),
    ]:
        with monkeypatch.context() as patch:
            getattr(patch, change)(*arguments)
            assert re.search(said, complaint(), re.S)


def test_a_removed_flag_is_caught(released):
    def verify(run: str, deep: bool = False): ...

    def other(): ...

    (top := typer.Typer(add_completion=False)).command()(other)
    top.command("verify")(verify)
    complaint = released(lambda: commands.lines(top))
    top.registered_commands[-1].callback = lambda run: None
    assert complaint().endswith("make surface\n  casework verify: --deep/--no-deep")


def test_a_body_field_that_becomes_required_is_caught(released):
    body = {"type": "object", "properties": {"reason": {"type": "string"}}}
    operation = {"operationId": "pause", "security": [], "responses": {}}
    operation["requestBody"] = {"content": {"application/json": {"schema": body}}}
    description = {"components": {"schemas": {"Problem": {}}}, "paths": {"/p": {"post": operation}}}
    complaint = released(lambda: routes.lines(description))
    body["required"] = ["reason"]
    assert complaint().endswith("make surface\n  POST /p: body is object")


def test_every_command_is_run_for_the_keys_of_its_json():
    known = {each.command_path.removeprefix("casework ") for each in cli_reference.commands()}
    assert {command for command, _, _ in printed.stops()} == known - printed.NO_ANSWER


def test_keys_are_recorded_at_every_depth_but_not_within_users_data():
    answer = {"items": [{"id": 1, "result": {"theirs": 1}}], "next": None}
    assert set(printed.keys([answer])) == {"items", "items[].id", "items[].result", "next"}


CHANGELOG = """\
# Changelog

## Unreleased

- `inbox.claim` keeps an id for longer.
  **Upgrade:** pass `keep_for`.
- `casework runs repair` and `POST /v1/runs/{id}/repair` ask for more. **Upgrade:** give it.
- `runs.detach` is gone, with no word on what to do.

## 0.1.0

- `runs.pause` has changed. **Upgrade:** look.
"""


@pytest.mark.parametrize(
    ("line", "removed"),
    [
        ("App.inbox.claim: keep_for=660.0", True),
        ("casework runs repair RUN VERDICT --reason VALUE", True),
        ("casework runs repair --json: status", True),
        ("POST /v1/runs/{id}/repair: body is object", True),
        ("App.runs.detach(id) -> Run, async", False),
        ("App.runs.pause: by=None", False),
        ("Claim.id: str", False),
    ],
)
def test_a_line_is_removed_only_along_with_an_upgrade_step_that_names_it(tmp_path, line, removed):
    (record := tmp_path / "record.txt").write_text(f"kept\n{line}\n")
    surface.update(record, ["kept", "added"], CHANGELOG)
    assert surface.read(record) == {"added", "kept"} | (set() if removed else {line})
