import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.errors import InputError
from kmassets.store.atomic import replacing
from kmassets.store.receipt import receipt_path
from kmassets.store.settings import Settings
from kmassets.store.spool import Spool
from kmassets.store.task import Task


@dataclass
class Copies:
    copies: int


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").write_text("one")
    return tmp_path / "in"


def task(source, **settings):
    return Task(source.parent / "out", "pair", Copies, "copies", Settings.of(**settings), lambda: [str(source)])


def copy(source, names=("a", "b")):
    def make(draft):
        for name in names:
            draft.path(name).write_bytes(source.read_bytes())
        return Copies(len(names))

    return make


def visible(source):
    return {path.name: path.read_text() for path in (source.parent / "out").glob("[!.]*")}


def test_each_reason_to_work(source):
    assert task(source, k=1).ensure(copy(source)).redone == "it has not been made"
    assert task(source, k=1).ensure(None).facts == Copies(2)
    assert task(source, k=2).why_stale() == "k changed from 1 to 2"
    os.utime(source, (1, 1))
    assert task(source, k=1).why_stale() is None
    (source.parent / "out" / "b").write_text("two")
    assert task(source, k=1).why_stale() == "b was edited"
    (source.parent / "out" / "a").unlink()
    assert task(source, k=1).why_stale() == "a was deleted"
    source.write_text("two")
    assert task(source, k=1).why_stale() == f"{source} changed"


def test_an_input_that_changes_during_the_work(source):
    def make(draft):
        facts = copy(source)(draft)
        source.write_text("three")
        return facts

    task(source).ensure(make)
    assert task(source).why_stale() == f"{source} changed"


def test_outputs_that_are_no_longer_made_go_unless_edited(source):
    task(source).ensure(copy(source, "abc"))
    (source.parent / "out" / "c").write_text("mine")
    task(source, fewer=True).ensure(copy(source, "a"))
    assert visible(source) == {"a": "one", "c": "mine"}


@pytest.mark.parametrize("failing", range(3))
def test_a_failure_at_any_rename_leaves_no_mismatched_pair(source, monkeypatch, failing):
    task(source).ensure(copy(source))
    source.write_text("three")
    real, turns = Path.replace, iter(range(9))

    def replace(*paths):
        if next(turns) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*paths)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(InputError, match="no space left on device"):
        task(source).ensure(copy(source))
    assert len(set(visible(source).values())) == 1
    assert task(source).ensure(copy(source)).redone
    assert visible(source) == {"a": "three", "b": "three"}
    assert not list(source.parent.rglob("*.partial"))


def test_two_at_once_work_once(source):
    def slowly(draft):
        time.sleep(0.1)
        return copy(source)(draft)

    with ThreadPoolExecutor(2) as pool:
        receipts = list(pool.map(lambda _: task(source).ensure(slowly), range(2)))
    assert sorted(bool(receipt.redone) for receipt in receipts) == [False, True]


@given(st.data())
def test_a_damaged_receipt_is_never_worse_than_redone(source, data):
    shutil.rmtree(source.parent / "out", ignore_errors=True)
    task(source).ensure(copy(source))
    path = receipt_path(source.parent / "out", "pair")
    content = path.read_bytes()
    start = data.draw(st.integers(len('{"version": 2,'), 400))
    patch = data.draw(st.sampled_from([b"", b"0", b"null", b'"', b"[", b"]", b",", b"\xff"]))
    path.write_bytes(content[:start] + patch + content[start + data.draw(st.sampled_from([0, 1, 3, 999])) :])
    task(source).ensure(copy(source))
    assert visible(source) == {"a": "one", "b": "one"}


def test_a_receipt_of_a_newer_version_is_not_overwritten(source):
    task(source).ensure(copy(source))
    receipt_path(source.parent / "out", "pair").write_text('{"version": 99}')
    with pytest.raises(InputError, match="Upgrade kmassets"):
        task(source).ensure(copy(source))


def test_replacing_keeps_the_old_file_on_failure(source):
    with pytest.raises(ZeroDivisionError), replacing(source) as temporary:
        temporary.write_text(str(temporary.write_text("half") / 0))
    assert [path.read_text() for path in source.parent.iterdir()] == ["one"]


@given(st.lists(st.integers(0, 9), min_size=1), st.integers(0, 400))
def test_a_spool_holds_its_rows_whatever_its_room(tmp_path, sizes, room):
    rows, spool = np.arange(3.0 * sum(sizes)).reshape(-1, 3), Spool(room, tmp_path)
    for block in np.split(rows, np.cumsum(sizes)[:-1]):
        spool.append(block)
    np.testing.assert_array_equal(spool.array(), rows)
