"""SQLite files that other tools have copied, put back or moved."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from support import reaches
from support.billing import copy_with_sqlite


@pytest.fixture
def store(tmp_path, empty_store):
    (tmp_path / "live").mkdir()
    return Path(shutil.copy(empty_store, tmp_path / "live" / "store.db"))


def overwritten(night, store):
    shutil.copyfile(night, store)


def renamed_over(night, store):
    night.replace(store)


def deleted_and_copied(night, store):
    """The new file often gets the old one's inode."""
    store.unlink()
    shutil.copy2(night, store)


def folder_copied_over(night, store):
    shutil.copytree(night.parent, store.parent, dirs_exist_ok=True)


def folder_replaced(night, store):
    shutil.rmtree(store.parent)
    shutil.copytree(night.parent, store.parent)


@pytest.mark.parametrize(
    "put_back",
    [
        overwritten,
        renamed_over,
        deleted_and_copied,
        folder_copied_over,
        folder_replaced,
        copy_with_sqlite,
    ],
)
async def test_a_file_that_was_put_back_does_not_pay_again(billing, store, tmp_path, put_back):
    run = await billing.start(store)
    night = shutil.copytree(store.parent, tmp_path / "night") / store.name
    await billing.finish(store, run)
    put_back(night, store)
    await billing.finds_a_copy(store, run, "is a copy")


async def test_a_clone_is_a_copy_and_its_original_is_not(billing, store, tmp_path):
    run = await billing.start(store)
    clone = shutil.copytree(store.parent, tmp_path / "staging") / store.name
    await billing.finish(store, run)
    await billing.finds_a_copy(clone, run, "its file was copied")


async def test_the_same_file_is_noticed_each_time_that_it_is_put_back(billing, store, tmp_path):
    run = await billing.start(store)
    night = shutil.copy(store, tmp_path / "night.db")
    await billing.finish(store, run)
    for _ in range(2):
        overwritten(night, store)
        await billing.finds_a_copy(store, run, "lacks commits")


async def test_a_restore_under_a_running_worker_does_not_pay_again(billing, store, tmp_path):
    run = await billing.start(store)
    copy_with_sqlite(store, tmp_path / "night.db")
    async with billing.app(store) as app, app.worker():
        await reaches(app, run, "completed")
        await asyncio.to_thread(copy_with_sqlite, tmp_path / "night.db", store)
        await reaches(app, run, "paused", "is a copy")
    assert len(billing.paid) == 1


def restarted(store):
    return store


def folder_renamed(store):
    return store.parent.rename(store.parent.with_name("renamed")) / store.name


def file_renamed(store):
    return store.rename(store.with_name("renamed.db"))


def side_files_missing(store):
    shutil.rmtree(f"{store}-workers")
    assert list(store.parent.iterdir()) == [store]
    return store


def linked(store):
    (link := store.with_name("link.db")).symlink_to(store)
    return link


def touched(store):
    store.chmod(0o600)
    store.touch()
    return store


@pytest.mark.parametrize(
    "change", [restarted, folder_renamed, file_renamed, side_files_missing, linked, touched]
)
async def test_the_same_file_is_no_copy(billing, store, change):
    run = await billing.start(store)
    await billing.finish(change(store), run)


async def test_a_disk_that_is_mounted_as_another_device_is_no_copy(billing, store, monkeypatch):
    run, stat = await billing.start(store), os.stat

    def on_another_device(path, **options):
        found = stat(path, **options)
        if str(path) != str(store):
            return found
        return os.stat_result((*found[:2], found.st_dev + 1, *found[3:]))

    monkeypatch.setattr(os, "stat", on_another_device)
    await billing.finish(store, run)


async def test_a_new_store_in_the_place_of_a_deleted_one_is_no_copy(billing, store):
    await billing.finish(store, await billing.start(store))
    store.unlink()
    await billing.finish(store, await billing.start(store))


async def test_programs_that_write_at_once_see_no_copy(billing, store):
    async def write():
        for _ in range(3):
            async with billing.app(store) as app:
                for _ in range(5):
                    await app.start("settle")
                    assert await app.db.copy_status() is None

    await asyncio.gather(*(write() for _ in range(4)))
