import re

import pytest
import typer

import casework

from support import surface
from support.surface import DOORS, FOLDER, commands, library, routes


@pytest.mark.parametrize("door", DOORS)
def test_what_was_released_is_still_there_and_what_is_public_is_recorded(door):
    surface.check(FOLDER / f"{door}.txt", DOORS[door]())


def test_users_can_name_every_type_that_they_are_given():
    record = (FOLDER / "library.txt").read_text("utf-8")
    types = " ".join(re.findall(r"(?:-> |\.[a-z_]+: )([^=\n]*)$", record, re.M))
    foreign = "Any AsyncIterator Callable Decimal FastAPI FunctionToolset Mapping Never NoReturn"
    known = {*casework.__all__, *foreign.split(), "Harness", "Report", "Result"}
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
        surface.extend(record, lines())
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
    assert complaint().endswith("Put them back:\n  casework verify: --deep/--no-deep")


def test_a_body_field_that_becomes_required_is_caught(released):
    body = {"type": "object", "properties": {"reason": {"type": "string"}}}
    operation = {"operationId": "pause", "security": [], "responses": {}}
    operation["requestBody"] = {"content": {"application/json": {"schema": body}}}
    description = {"components": {"schemas": {"Problem": {}}}, "paths": {"/p": {"post": operation}}}
    complaint = released(lambda: routes.lines(description))
    body["required"] = ["reason"]
    assert complaint().endswith("Put them back:\n  POST /p: body is object")


def test_recording_never_removes_a_line(tmp_path):
    (record := tmp_path / "record.txt").write_text("gone\nkept\n")
    assert surface.extend(record, ["kept", "added"]) == ["added"]
    assert record.read_text() == "added\ngone\nkept\n"
