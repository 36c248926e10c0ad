"""After ``index``, RVC picks the new index, or the command says what to do. Earlier indexes stay."""

import os
from pathlib import Path

import faiss
import pytest

from tests.user_files import blobs, rvc_experiment

INDEX = "index", "logs/alice", "-o", "logs/alice"
OURS = Path("logs/alice/added_IVF10_Flat_nprobe_1_alice_v1.index")


@pytest.fixture(autouse=True)
def _rvc(kmassets):  # noqa: ARG001  It changes the folder.
    rvc_experiment("logs/alice", blobs(400, 256))
    Path("assets/indices").mkdir(parents=True)


def rvc_links(index, link=os.symlink):
    name = Path("assets/indices", f"alice_{index.name}")
    link(index.absolute(), name)
    return name


def rvc_trains(link, lists=7):
    index = Path(f"logs/alice/added_IVF{lists}_Flat_nprobe_1_alice_v1.index")
    index.write_text("earlier")
    os.utime(index, (1e9, 1e9))
    return rvc_links(index, link)


def picked_rows():
    """Among names of its own style, RVC takes the newest in assets/indices, and else the newest in logs."""
    found = list(Path("assets/indices").glob("alice_added_*.index")) or Path("logs").rglob("*_alice_v1.index")
    return faiss.read_index(str(max(found, key=os.path.getmtime))).ntotal


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_the_new_index_wins_over_a_linked_one(kmassets, link):
    earlier = rvc_trains(link)
    said = kmassets(*INDEX)
    assert picked_rows() == 400
    assert "RVC will pick" not in said
    assert "Applio, and RVC up to 2.2, may pick added_IVF7_" in said
    assert "Linked" not in kmassets(*INDEX)
    for frames in (401, 800):  # Under the same name, and then under another.
        rvc_experiment("logs/alice", blobs(frames, 256))
        kmassets(*INDEX)
        assert picked_rows() == frames
    assert earlier.read_text() == "earlier"


def test_no_file_of_our_own_passes_for_an_index(kmassets):
    """RVC up to 2.2 takes the first such file that it finds, and looks in subfolders first."""
    for _ in range(2):
        kmassets(*INDEX)
        assert [path for path in Path("logs").rglob("*.index") if path.is_file()] == [OURS]


def test_a_link_that_appears_later_is_seen(kmassets):
    assert "RVC" not in kmassets(*INDEX)
    assert not list(Path("assets/indices").iterdir())
    rvc_trains(os.link)
    assert "Up to date" in kmassets(*INDEX)
    assert picked_rows() == 400


def test_rvcs_link_to_our_index_is_not_left_broken(kmassets):
    kmassets(*INDEX)
    rvc_links(OURS)
    rvc_experiment("logs/alice", blobs(800, 256))
    assert "a link to an index that is gone" in kmassets(*INDEX)
    assert picked_rows() == 800


def test_a_link_to_an_absent_disk_is_named_and_kept(kmassets):
    link = rvc_links(Path("unplugged", OURS.name))
    assert f"{link.absolute()} is a link to nothing" in kmassets(*INDEX)
    assert link.is_symlink()


@pytest.mark.parametrize("output", ["elsewhere", "logs/alice/trial.index"])
def test_an_index_put_aside_is_not_linked(kmassets, output):
    earlier = rvc_trains(os.symlink)
    assert f"RVC will pick {earlier.absolute()}" in kmassets("index", "logs/alice", "-o", output)
    assert list(Path("assets/indices").iterdir()) == [earlier]


@pytest.mark.parametrize("obstacle", ["newer", "no link"])
def test_what_to_do_when_a_link_does_not_help(kmassets, obstacle):
    earlier = rvc_trains(os.symlink)
    if obstacle == "newer":
        os.utime(earlier, (4e9, 4e9))
    else:
        Path("assets/indices/alice_added_by_kmassets.index").mkdir()
    assert f"put {OURS.absolute()} in RVC's field" in kmassets(*INDEX)


def test_a_folder_that_rvc_misreads_is_named(kmassets):
    assert "Rename that folder" in kmassets("index", "logs/alice", "-o", "pretrained")
