from support import libraries


def test_one_library_with_no_build_keeps_no_other_from_being_installed():
    installed = set()

    def installs(wanted):
        if possible := not {"b", "e"} & set(wanted):
            installed.update(wanted)
        return possible

    assert libraries.install_most(list("abcdefg"), installs) == ["b", "e"]
    assert installed == set("acdfg")


def test_only_a_library_that_is_really_missing_excuses_a_failure(monkeypatch):
    needs_graphs = "working with graphs needs an extra: pip install 'casework[graphs]'"
    monkeypatch.setattr(libraries, "missing", list)
    assert libraries.lack_shown_by(f"{needs_graphs}\nNo module named 'absent'") is None

    monkeypatch.setattr(libraries, "missing", lambda: libraries.extras()["graphs"])
    assert "the extra graphs" in libraries.lack_shown_by(needs_graphs)
    assert "absent" in libraries.lack_shown_by("No module named 'absent'")
    assert libraries.lack_shown_by("No module named 'casework.gone'") is None
    assert libraries.lack_shown_by("pip install 'casework[server]'") is None
