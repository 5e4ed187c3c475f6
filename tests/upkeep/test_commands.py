import io
import json
from pathlib import Path

import pytest

from casework.cli import main

from support import sql
from support.firm import LIVE
from support.upkeep import duplicate, next_release, tenant_rows


class Keyboard(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def casework_db(template, tmp_path, monkeypatch, capsys):
    """Runs `casework db ...` in a folder whose casework.db is the firm's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CASEWORK_DB", raising=False)
    duplicate(template[0], "casework.db")

    def run(line, status=0):
        assert main(["db", *line.split()]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in line else out + err

    return run


def test_a_store_is_copied_restored_and_moved(casework_db):
    assert "later erasures do not reach" in casework_db("backup backup.db")
    assert casework_db("export tenant.export --json")["path"].endswith("tenant.export")
    said = casework_db("import tenant.export --db new.db")
    assert f"{len(LIVE) + 1} live run(s) are paused" in said
    assert casework_db("resume-copies --db new.db --json") == {"count": len(LIVE)}
    cleared = casework_db("clear-copies --reason idle --db new.db --all-tenants --json")
    assert cleared == {"count": len(LIVE) + 1}
    assert casework_db("mark-copies --db new.db --json") == {"count": len(LIVE) + 1}
    assert casework_db("move moved.db --json")["tenants"] == ["default"]
    assert "has been moved to" in casework_db("doctor", status=1)


def test_the_doctor_fails_while_it_finds_anything(casework_db):
    lines = casework_db("doctor", status=1).splitlines()
    assert [line.split("\t")[:2] for line in lines[:1]] == [["in_doubt", "default"]]
    assert casework_db("doctor --json", status=1)["counts"]["in_doubt"] == 1
    assert "Nothing is wrong" in casework_db("doctor --tenant acme")


def test_a_reset_asks_for_the_name(casework_db, monkeypatch):
    assert "add --confirm casework.db" in casework_db("reset", status=1)
    monkeypatch.setattr("sys.stdin", Keyboard("yes\n casework.db \n"))
    assert "nothing was reset" in casework_db("reset", status=1)
    assert tenant_rows("casework.db")
    casework_db("reset --backup before.db")
    assert (bool(tenant_rows("before.db")), tenant_rows("casework.db")) == (True, {})


def test_migrating_is_harmless_to_repeat(casework_db):
    assert "up to date" in casework_db("migrate --db fresh.db")
    assert sql("fresh.db", "SELECT count(*) FROM runs") == [(0,)]
    with next_release():
        assert "before.db" in casework_db("migrate --backup before.db")
        answer = casework_db("migrate --json")
    assert (answer["migrated"], len(answer["receipts"])) == (False, 1)


def test_pruning_needs_an_age(casework_db):
    sql("casework.db", "UPDATE runs SET updated_at = 0, rested_at = 0 WHERE key = 'failed'")
    assert "--older-than" in casework_db("prune", status=2)
    assert "needs a unit, such as 90d" in casework_db("prune --older-than 90", status=2)
    assert "runs\t1\n" in casework_db("prune --older-than 7d --dry-run")
    assert casework_db("prune --older-than 7d --all-tenants --json")["runs"] == 1
    assert casework_db("prune --older-than 7d --json")["runs"] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("backup casework.db", "never overwritten"),
        ("backup copy --tenant acme", "covers every tenant"),
        ("reset --confirm casework.db --tenant acme", "covers every tenant"),
        ("backup copy --db missing.db", "there is no database"),
        ("import casework.db", "this very database"),
        ("move mysql://me:secret@host/db", "cannot open a mysql:// URL"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(casework_db, line, message):
    before = Path("casework.db").read_bytes()
    [said] = casework_db(line, status=1).splitlines()
    assert message in said
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"casework.db": before}
