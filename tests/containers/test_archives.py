"""Tar, Parquet and Arrow files are listed as their owners mean them, and their faults are named."""

import gzip
import io
import json
import shutil
import tarfile
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import packing
from kmassets.core.errors import InputError
from kmassets.corpus.names import of_speakers
from kmassets.formats.inputs import archive_index, read_corpus, tar_sets
from kmassets.frontends.audio import release_recordings
from kmassets.frontends.decoding import rows
from kmassets.frontends.decoding.source import Source
from tests.frontends.test_in_memory import samples_of


def bytes_of(utterance):
    with Source(utterance).open() as file:
        return file.read()


def ids(source, **options):
    return [utterance.id for utterance in read_corpus(Path(source), **options).utterances]


def tar(path, members, **options):
    with tarfile.open(path, "w", **options) as archive:
        for name, content in members.items():
            packing.add_member(archive, name, content)
    return path


def said(listing):
    return {what: list(examples) for what, examples in listing.left_out}


@pytest.mark.parametrize("kind", packing.CONTAINERS)
def test_each_container_holds_the_files_with_their_names(packed, recordings, kind):
    listing = read_corpus(packed[kind])
    assert not listing.problems
    assert not listing.left_out
    for utterance, (key, speaker, file) in zip(listing.utterances, recordings, strict=True):
        assert (utterance.id, utterance.speaker) == (key, None if kind == "WeNet shards" else speaker)
        np.testing.assert_array_equal(samples_of(utterance), soundfile.read(file, dtype="float32")[0])
    assert [u.speaker for u in of_speakers(listing, r"^(\w+)-\d\.").utterances] == [who for _, who, _ in recordings]


def test_a_file_a_list_and_a_pattern(packed, recordings, tmp_path):
    keys, folder = [key for key, _, _ in recordings], packed["WebDataset"]
    (tmp_path / "a.list").write_text(f"\ufeff{folder}/EN-B000001.tar\r\n\r\n{folder}/EN-B000000.tar\r\n", "utf-8")
    (tmp_path / "b.txt").write_text("EN-B{000000..000001}.tar\n")
    assert ids(folder / "EN-B000000.tar") == ids(packed["lhotse Shar"] / "cuts.000000.jsonl.gz") == keys[:3]
    assert ids(tmp_path / "a.list") == keys[3:] + keys[:3]
    assert ids(tmp_path / "b.txt", root=folder) == keys
    for source in (
        folder / "EN-B{000000..000001}.tar",
        packed["Parquet"] / "train-*.parquet",
        packed["NeMo tarred"] / "audio__OP_0..1_CL_.tar",
        packed["NeMo tarred"] / "tarred_audio_manifest.json",
        packed["lhotse Shar"] / "cuts.00000{0,1}.jsonl.gz",
    ):
        assert ids(source) == keys
    (problem,) = read_corpus(folder / "EN-B00000{0..2}.tar").problems
    assert "EN-B000002.tar: cannot be read" in str(problem)


def test_a_star_for_folders_is_refused_with_what_to_write(packed):
    with pytest.raises(InputError, match="Name the folder above"):
        ids(packed["WebDataset"].parent / "*" / "*.tar")


def test_joined_tars_that_each_count_from_0_keep_their_speakers(tmp_path):
    parts = [{"0.json": b'{"speaker": "ann"}', "0.wav": b"1"}, {"0.wav": b"2", "0.json": b'{"speaker": "bo"}'}]
    (joined := tmp_path / "all.tar").write_bytes(b"".join(tar(tmp_path / "part", own).read_bytes() for own in parts))
    assert [(bytes_of(own), own.speaker) for own in read_corpus(joined).utterances] == [(b"1", "ann"), (b"2", "bo")]


def test_wenets_own_shard(data):
    folder = data / "lists/wenet"
    listing = read_corpus(folder / "test/resources/dataset/data.shards.list", root=folder)
    assert [bytes_of(u) for u in listing.utterances] == [
        (folder / f"{u.id}.wav").read_bytes() for u in listing.utterances
    ]
    assert len(listing.utterances) == 2


def test_nemos_rows_share_a_member_of_another_format(recordings, tmp_path):
    file = recordings[0][2]
    tar(tmp_path / "audio_0.tar", {"_a.flac": file.read_bytes(), "_unlisted.flac": b"x"})
    names = {"_a.wav": 0, "_a-sub1.wav": 0.125, "_lost.wav": 0}
    lines = [{"audio_filepath": name, "offset": at, "duration": 0.25, "shard_id": 0} for name, at in names.items()]
    (tmp_path / "sharded_manifests").mkdir()
    (manifest := tmp_path / "sharded_manifests/manifest_0.json").write_text("\n".join(map(json.dumps, lines)))
    for source in (manifest, tmp_path):
        listing = read_corpus(source)
        np.testing.assert_array_equal(samples_of(listing.utterances[1]), soundfile.read(file, 4000, 2000)[0])
        assert "has no member '_lost'" in str(*listing.problems)
    assert list(said(listing).values()) == [["audio_0.tar:_unlisted.flac"]]


def test_nothing_in_a_tar_drops_out_unannounced(tmp_path):
    long = "派蒙/" + "n" * 200
    members = {"./s/a.b.WAV": b"1", "s/a.json": b'{"speaker_id": 7}', "s/._a.wav": b"", "README": b"", "b.json": b"{"}
    members |= {"c.pcm": b"", "v.mp4": b"", "v.wav": b"2", f"{long}.flac": b"3", "../../up.wav": b"4", "t\t.wav": b"5"}
    tar(tmp_path / "a.tar", members)
    with tarfile.open(tmp_path / "a.tar", "a") as archive:
        for name, kind, target in (("h.wav", tarfile.LNKTYPE, "v.wav"), ("out.wav", tarfile.SYMTYPE, "/etc/x.wav")):
            header = tarfile.TarInfo(name)
            header.type, header.linkname = kind, target
            archive.addfile(header)
    tar(tmp_path / "text.tar", {"a.txt": b""})
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(b""))
    (tmp_path / "b.tgz").write_bytes(gzip.compress(b""))
    listing = read_corpus(tmp_path)
    assert [(u.id, u.speaker, bytes_of(u)) for u in listing.utterances] == [
        ("s/a.b", "7", b"1"),
        ("v", None, b"2"),
        (long, "派蒙", b"3"),
        ("up", None, b"4"),
        ("h", None, b"2"),
    ]
    assert sorted(Path(name).name for names in said(listing).values() for name in names) == [
        "a.tar.gz",
        "a.tar:b.json",
        "a.tar:c.pcm",
        "a.tar:v.mp4",
        "text.tar",
    ]
    for problem, words in zip(listing.problems, ("out.wav: is a sparse", "gunzip", "has a tab"), strict=True):
        assert words in str(problem)


@settings(max_examples=60)
@given(st.data(), st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]))
def test_a_cut_or_damaged_tar_is_never_taken_for_a_whole_one(tmp_path, data, form):
    members = {f"{'n' * 60 * number}{number}.wav": bytes([1 + number]) * (400 * number + 1) for number in range(4)}
    whole = tar(tmp_path / "a.tar", members, format=form).read_bytes()
    with tarfile.open(tmp_path / "a.tar") as archive:
        starts, end = [own.offset for own in archive], archive.offset
    at = data.draw(st.sampled_from([*starts[1:], end]) | st.integers(starts[1], end + 511))
    header = data.draw(st.sampled_from(starts[1:]))
    for content in (whole[:at], whole[:header] + b"x" * 9 + whole[header + 9 :], whole[:header] + bytes(2**22 + 1)):
        (tmp_path / "a.tar").write_bytes(content)
        listing = read_corpus(tmp_path / "a.tar")
        assert "a.tar: is cut short or damaged after" in str(*listing.problems)
        assert [bytes_of(u) for u in listing.utterances] == list(members.values())[: len(listing.utterances)]
    (tmp_path / "a.tar").write_bytes(whole * 2)
    assert len(ids(tmp_path / "a.tar")) == 8


@pytest.mark.parametrize("kind", ["WebDataset", "Parquet", "Arrow"])
def test_a_large_archive_is_indexed_once_until_it_changes(packed, tmp_path, monkeypatch, kind):
    folder, searches = shutil.copytree(packed[kind], tmp_path / "set"), []
    monkeypatch.setattr("kmassets.core.file_cache.KEPT_FROM_BYTES", 1)
    monkeypatch.setattr(archive_index, "read_head", lambda path, _: searches.append(path) or b"")
    listing = read_corpus(folder)
    assert (read_corpus(folder), len(searches)) == (listing, 2)
    shutil.copyfile(searches[0], searches[1])
    assert ids(folder)[3:] == ["ann-0#2", "ann-1#2", "ann-2#2"]
    assert searches[2:] == [searches[1]]
    for index in (tmp_path / ".work/indexes").iterdir():
        index.write_bytes(index.read_bytes()[:-3])
    assert len(ids(folder)) == 6


def test_a_manifest_in_any_order_indexes_each_tar_once(packed, tmp_path, monkeypatch):
    folder, searches, search = shutil.copytree(packed["NeMo tarred"], tmp_path / "set"), [], tar_sets.index_tar
    lines = (folder / "tarred_audio_manifest.json").read_text().splitlines()
    (folder / "mixed.json").write_text("\n".join(lines[::2] + lines[1::2]))
    monkeypatch.setattr(tar_sets, "index_tar", lambda path: searches.append(path) or search(path))
    assert (len(ids(folder / "mixed.json")), len(searches)) == (6, 2)


def test_a_row_group_is_unpacked_once(packed, monkeypatch):
    release_recordings()
    groups, cells = [], rows.cells
    monkeypatch.setattr(rows, "cells", lambda *given: groups.append(given[1]) or cells(*given))
    monkeypatch.setattr(rows, "KEPT_BYTES", 0)
    for utterance in read_corpus(packed["Parquet, snappy"]).utterances:
        samples_of(utterance)
    assert groups == [0, 1, 0, 1]


def write_table(path, table, **options):
    if path.suffix == ".parquet":
        pq.write_table(table, path, **options)
    else:
        with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, 2)
    return path


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_rows_with_bytes_a_path_or_neither(tmp_path, name):
    audio = [
        {"bytes": b"one", "path": None},
        {"bytes": None, "path": "s/b.wav"},
        None,
        {"bytes": b"4", "path": "/x/d.mp3"},
    ]
    table = pa.table({"text": ["a"] * 4, "audio": audio, "speaker_id": pa.array([1, 2, 3, None]).dictionary_encode()})
    listing = read_corpus(write_table(tmp_path / name, table))
    assert [(u.id, u.speaker) for u in listing.utterances] == [("a/0", "1"), ("b", "2"), ("d", None)]
    assert (bytes_of(listing.utterances[0]), bytes_of(listing.utterances[2])) == (b"one", b"4")
    assert listing.utterances[1].path == str(tmp_path / "s/b.wav")
    assert f"{name}:a/2: the row has neither" in str(*listing.problems)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_the_column_is_evident_or_named(tmp_path, name):
    path = write_table(tmp_path / name, pa.table({"clean_audio": [b"c"], "noisy_audio": [b"n"], "text": ["t"]}))
    assert bytes_of(read_corpus(path, audio_column="noisy_audio").utterances[0]) == b"n"
    for column, message in ((None, "several columns"), ("text", "holds no audio"), ("x", "has no column 'x'")):
        with pytest.raises(InputError, match=message):
            read_corpus(path, audio_column=column)
    with pytest.raises(InputError, match="has no column of audio"):
        read_corpus(write_table(path, pa.table({"image": [{"bytes": b"p", "path": "a.png"}]})))


@pytest.mark.parametrize(
    "kind", [pa.binary_view(), pa.dictionary(pa.int32(), pa.binary())], ids=["view", "dictionary"]
)
@pytest.mark.parametrize("in_struct", [False, True])
def test_audio_of_arrows_other_binary_types(tmp_path, kind, in_struct):
    recordings = [b"short", b"long" * 99, b"short", *(bytes([n]) * 20 for n in range(9))]
    audio = pa.array([*recordings, None], kind)
    table = pa.table({"audio": pa.StructArray.from_arrays([audio], ["bytes"]) if in_struct else audio})
    listing = read_corpus(write_table(tmp_path / "a.parquet", table))
    assert (list(map(bytes_of, listing.utterances)), len(listing.problems)) == (recordings, 1)
    with pytest.raises(InputError, match="Save it as Parquet"):
        read_corpus(write_table(tmp_path / "a.arrow", table))


def test_an_arrow_file_of_polars_is_not_called_damaged(tmp_path):
    path = write_table(tmp_path / "a.arrow", pa.table({"audio": [b"a"]}))
    path.write_bytes(bytes.fromhex("4152524f57310000 04000000 f2ffffff") + path.read_bytes()[16:])  # Polars' opening.
    assert pa.ipc.open_file(pa.py_buffer(path.read_bytes())).read_all().to_pydict() == {"audio": [b"a"]}
    with pytest.raises(InputError, match=r"polars.*Save it as Parquet"):
        read_corpus(path)


def test_a_compressed_arrow_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="without compression"):
        read_corpus(write_table(tmp_path / "a.arrow", pa.table({"audio": [b"a" * 999]}), compression="zstd"))


@pytest.mark.parametrize("kind", ["Parquet", "Arrow"])
@pytest.mark.parametrize("lost", [8, 5000])
def test_a_cut_table_is_named(packed, tmp_path, kind, lost):
    folder = shutil.copytree(packed[kind], tmp_path / "set")
    (file,) = folder.glob("*-00001-of-*")
    file.write_bytes(file.read_bytes()[:-lost])
    listing = read_corpus(folder)
    assert f"{file}: is cut short" in str(*listing.problems)
    assert [u.id for u in listing.utterances[:3]] == ["ann-0", "ann-1", "ann-2"]


def test_a_damaged_row_group_costs_only_its_rows(tmp_path):
    stream, path = io.BytesIO(), tmp_path / "a.parquet"
    table = pa.table({"audio": [b"first", b"second"]})
    pq.write_table(table, stream, 1, compression="none", write_page_checksum=True, write_statistics=["none"])
    path.write_bytes(stream.getvalue())
    first, second = read_corpus(path).utterances
    path.write_bytes(stream.getvalue().replace(b"first", b"FIRST"))
    with pytest.raises(InputError, match=r"a.parquet:a/0: the file is truncated or damaged"):
        bytes_of(first)
    assert bytes_of(second) == b"second"


def test_only_one_split_of_a_data_set_is_read(recordings, tmp_path):
    parts = {"train": packing.data_set(recordings[:4]), "validation": packing.data_set(recordings[4:])}
    datasets.DatasetDict(parts).save_to_disk(tmp_path / "saved")
    for name, part in parts.items():
        part.to_parquet(tmp_path / f"hub/data/{name}-00000-of-00001.parquet")
    shutil.copyfile(tmp_path / "saved/train/data-00000-of-00001.arrow", tmp_path / "saved/train/cache-0a1b.arrow")
    for folder in (tmp_path / "saved", tmp_path / "hub"):
        assert (len(ids(folder)), len(ids(folder, split="valid"))) == (4, 2)
        assert "1 file of other splits than train" in said(read_corpus(folder))
        with pytest.raises(InputError, match="no split 'test', only train, validation"):
            read_corpus(folder, split="test")
