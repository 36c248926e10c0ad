"""The same speech gives the same labels in every container, by every way in."""

import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kmassets as library
from benchmarks import packing
from kmassets.corpus.shards import audio
from kmassets.store import stamps
from tests.analysis.test_report import data_of
from tests.corpora import read_lines, visible_files


@pytest.fixture(scope="module")
def loose(recordings, tmp_path_factory):
    """A codebook, and the labels that it gives the loose files."""
    folder, speech = tmp_path_factory.mktemp("labels"), recordings[0][2].parents[1]
    library.fit(speech, k=8, output=folder / "km.npz")
    library.label(speech, folder / "km.npz", output=folder)
    return folder / "km.npz", read_lines(folder / "train.km")


@pytest.fixture
def decoded(monkeypatch):
    """The ids of the utterances whose frames were computed."""
    ids, extract = [], audio._extract  # noqa: SLF001
    monkeypatch.setattr(audio, "_extract", lambda *given: ids.append(given[1].id) or extract(*given))
    return ids


@pytest.mark.parametrize("kind", packing.CONTAINERS)
def test_commands_ranks_and_python(kmassets, packed, recordings, loose, kind):
    for rank in (2, 0, 1):
        kmassets("label", packed[kind], "--model", loose[0], "-o", "ranks", "--shards", 3, "--rank", rank)
    kmassets("label", packed[kind], "--model", loose[0], "-o", "ranks", "--shards", 3)
    library.label(packed[kind], loose[0], output="python")
    assert read_lines("ranks/train.km") == read_lines("python/train.km") == loose[1]
    assert Path("python/train.ids").read_text().split() == [key for key, _, _ in recordings]


@pytest.mark.parametrize("kind", ["WebDataset", "Parquet"])
def test_a_project_redoes_only_a_new_archive_and_plays_its_clips(kmassets, packed, loose, decoded, kind):
    first, second = sorted(packed[kind].iterdir())
    Path("set").mkdir()
    shutil.copy(second, "set")
    Path("kmassets.toml").write_text(
        f"[splits]\ntrain = 'set'\n[features]\nshards = 2\n[codebook]\nuse = '{loose[0]}'"
    )
    kmassets("run")
    shutil.copy(first, "set")
    decoded.clear()
    kmassets("run")
    assert sorted(decoded) == ["ann-0", "ann-1", "ann-2"]
    assert read_lines("out/labels/train.km") == loose[1]
    kmassets("report", "out/labels/train.km", "--model", loose[0], "-o", "report.html")
    sound = data_of()["sound"]
    assert (len(sound["clips"]), sound["problem"]) == (8, None)


def test_a_rank_hashes_only_its_own_archive_and_once(kmassets, packed, loose, monkeypatch):
    hashed, hash_file = [], stamps.hash_file
    monkeypatch.setattr(stamps, "hash_file", lambda path, *rest: hashed.append(Path(path)) or hash_file(path, *rest))
    kmassets("label", packed["WebDataset"], "--model", loose[0], "-o", "out", "--shards", 2, "--rank", 1)
    assert [path.name for path in hashed if path.suffix == ".tar"] == ["EN-B000001.tar"]


def test_a_cut_archive_and_a_bad_member_are_named_and_nothing_is_lost(kmassets, recordings, loose, tmp_path):
    (tmp_path / "bad.flac").write_bytes(recordings[0][2].read_bytes()[:-999])
    packing.wenet([*recordings[:2], ("../../x", "", recordings[2][2]), *recordings[3:]], tmp_path / "in/set", 3)
    command = "label", "in/set", "--model", loose[0], "-o", "in/out"
    kmassets(*command)
    before = visible_files("in/out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.flac", "in"]
    packing.wenet([("s/bad", "", tmp_path / "bad.flac")], tmp_path / "in/set/more", 3)
    cut = Path("in/set/shards_000000001.tar")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    output = " ".join(kmassets(*command, fails=True).split())
    assert "shards_000000001.tar: is cut short or damaged after 'bo-1.txt'" in output
    assert "shards_000000000.tar:s/bad.flac: the file is truncated" in output
    assert visible_files("in/out") == before
    kmassets(*command, "--skip-bad")
    assert read_lines("in/out/train.km") == loose[1][:4]


def test_the_audio_column_is_named_in_a_command_in_python_and_in_a_project(kmassets, recordings, loose):
    Path("a.csv").write_text("noisy,clean\n" + "".join(f"absent.wav,{file}\n" for _, _, file in recordings))
    assert "--audio-column" in kmassets("label", "a.csv", "--model", loose[0], "-o", "command", fails=True)
    kmassets("label", "a.csv", "--model", loose[0], "-o", "command", "--audio-column", "clean")
    library.label("a.csv", loose[0], output="python", audio_column="clean")
    kmassets("init", "a.csv", "--audio-column", "clean", "-k", 8, "--dir", ".")
    kmassets("run", "--rank", 0)
    assert read_lines("command/train.km") == read_lines("python/train.km") == loose[1]
    assert read_lines("out/features/train_0_1.len") == [[len(line)] for line in loose[1]]


def test_a_budget_that_cannot_hold_a_parquet_page_is_refused(kmassets, loose):
    pq.write_table(pa.table({"audio": [bytes(2**22)] * 8}), "a.parquet", use_dictionary=False)
    command = "label", "a.parquet", "--model", loose[0], "-o", "out", "--memory"
    enough = re.search(r"a.parquet, needs (\d+MB)", " ".join(kmassets(*command, "100MB", fails=True).split()))
    assert "not audio" in " ".join(kmassets(*command, enough[1], fails=True).split())
