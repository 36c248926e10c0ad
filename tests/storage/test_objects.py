"""Inputs and outputs at addresses, against an S3 server on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from s3fs import S3FileSystem

import kmassets as km
from kmassets.core import files, objects
from tests.corpora import visible_files, write_audio, write_voices


@pytest.fixture
def expected(kmassets):
    """The labels of the folder ``c`` under ``km.npz``, made on a disk."""
    write_voices("c")
    write_audio("c/bo/ünï cödé+%20#.flac", seed=7)
    kmassets("fit", "c", "-k", 6, "--effort", "quick", "-o", "km.npz")
    kmassets("label", "c", "--model", "km.npz", "-o", "local")
    return Path("local/train.km").read_bytes()


def has_clips(page):
    return len(json.loads(re.search(b'id="data">(.*?)</script>', page)[1])["sound"]["clips"]) == 6


def refusing(status, code):
    def answer(_moto, environ, start_response):
        start_response(status, [("Content-Type", "application/xml")])
        if environ["REQUEST_METHOD"] == "HEAD":  # The client would take a body for a broken answer.
            return []
        return [f"<Error><Code>{code}</Code><Message>{os.environ['AWS_ACCESS_KEY_ID']}</Message></Error>".encode()]

    return answer


def cut_short(moto, environ, start_response):
    """The headers promise all of the body, and the connection ends after half."""
    body = b"".join(moto(environ, start_response))
    return [body[: len(body) // 2]]


def test_from_a_prefix_to_a_prefix_with_few_requests(kmassets, bucket, expected):
    audio = bucket.put_folder("c")
    bucket.put("c/empty folder/", b"")
    kmassets("fit", audio, "-k", 6, "--effort", "quick", "-o", bucket / "km.npy")
    bucket.requests.clear()
    said = kmassets("label", audio + "/", "--model", bucket / "km.npy", "-o", bucket / "out", "--shards", 2)
    assert (bucket.count("HEAD", ".wav"), bucket.count("GET", ".wav")) == (0, 9)
    assert f"in {bucket / 'out'}" in said
    assert bucket.get("out/train.km") == expected
    assert bucket.get("out/train.tsv").split(b"\n", 1) == [
        audio.encode(),
        Path("local/train.tsv").read_bytes().split(b"\n", 1)[1],
    ]

    bucket.requests.clear()
    again = kmassets("label", audio, "--model", bucket / "km.npy", "-o", bucket / "out", "--shards", 2)
    assert "Wrote" not in again
    assert [(method, path) for method, path in bucket.requests if method != "HEAD" and path.count("/") > 1] == []

    write_audio("c/ann/0.wav", 0.4, seed=99)  # Of the same size.
    bucket.put("c/ann/0.wav", Path("c/ann/0.wav").read_bytes())
    kmassets("label", audio, "--model", bucket / "km.npy", "-o", bucket / "out")
    kmassets("label", "c", "--model", "km.npz", "-o", "local")
    assert bucket.get("out/train.km") == Path("local/train.km").read_bytes() != expected
    assert bucket.visible("out").keys() == visible_files("local").keys()  # The ranks of two have gone.

    kmassets("report", bucket / "out/train.km", "--model", bucket / "km.npy", "-o", bucket / "page.html")
    assert has_clips(bucket.get("page.html"))
    secrets = [os.environ[name].encode() for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
    assert [key for key in bucket.keys("out/") if any(secret in bucket.get(key) for secret in secrets)] == []


def test_machines_that_share_only_the_bucket(kmassets, bucket, expected, new_machine):
    audio, features = bucket.put_folder("c"), bucket / "features"
    for rank in (0, 1):
        new_machine()
        kmassets("features", audio, "-o", features, "--shards", 2, "--rank", rank)
        kmassets("label", features, "--model", "km.npz", "-o", bucket / "out", "--shards", 2, "--rank", rank)
    assert bucket.count("GET", ".npy") == 0
    new_machine()
    bucket.requests.clear()
    labels = km.label(features, "km.npz", bucket / "out")
    assert labels.path.read_bytes() == bucket.get("out/train.km") == expected
    assert (bucket.count("GET", ".wav"), bucket.count("PUT", "_2.km")) == (0, 0)
    units = km.Codebook.load("km.npz").encode(f"{audio}/ann/0.wav")
    assert " ".join(map(str, units)).encode() == expected.splitlines()[0]
    assert km.fit(features, 6, effort="quick").front_end == "mfcc"


def test_lists(kmassets, bucket, expected):
    audio = bucket.put_folder("c")
    rows = Path("local/train.tsv").read_text("utf-8").splitlines()[1:]
    bucket.put("lists/train.tsv", "\r\n".join(["\ufeff../c", *rows]).encode())
    kmassets("label", bucket / "lists/train.tsv", "--model", "km.npz", "-o", "relative")
    assert Path("relative/train.km").read_bytes() == expected

    Path("wav.scp").write_text(
        "".join(f"u{n} {audio}/{row.split(chr(9))[0]}\n" for n, row in enumerate(rows)), "utf-8"
    )
    bucket.requests.clear()
    assert "--root" in kmassets("label", "wav.scp", "--model", "km.npz", "-o", "listed", fails=True)
    assert bucket.requests == []
    assert "--root" in kmassets(
        "label", "wav.scp", "--root", f"{audio}/ann", "--model", "km.npz", "-o", "x", fails=True
    )
    bucket.delete("c/cy/1.wav")
    command = "label", "wav.scp", "--root", audio, "--model", "km.npz", "-o", "listed"
    assert f"{audio}/cy/1.wav: the file cannot be opened (No such object)" in kmassets(*command, fails=True)
    assert "cy/1.wav" in kmassets(*command, "--skip-bad")
    bucket.put("c/cy/1.wav", Path("c/cy/1.wav").read_bytes())
    kmassets(*command)
    assert Path("listed/train.km").read_bytes() == expected


def test_a_list_in_the_output_stays_the_users(kmassets, bucket, expected):
    bucket.put_folder("c")
    theirs = b"../c\r\n" + Path("local/train.tsv").read_bytes().split(b"\n", 1)[1]
    bucket.put("out/train.tsv", theirs)
    kmassets("label", bucket / "out/train.tsv", "--model", "km.npz", "-o", bucket / "out", "--replace")
    assert (bucket.get("out/train.tsv"), bucket.get("out/train.km")) == (theirs, expected)


def test_nothing_of_anothers_is_overwritten(kmassets, bucket, expected, new_machine):
    fit = "fit", "c", "-k", 6, "--effort", "quick", "-o", bucket / "km.bin"
    bucket.put("km.bin", b"theirs")
    assert f"{bucket / 'km.bin'}: is there already" in kmassets(*fit, fails=True)
    assert bucket.get("km.bin") == b"theirs"
    kmassets(*fit, "--replace")
    new_machine()
    assert "Up to date" in kmassets(*fit)

    label = "label", "c", "--model", bucket / "km.bin", "-o", bucket / "out"
    bucket.put("out/valid.km", b"1 2\n")
    assert "valid.km: is there already" in kmassets(*label, fails=True)
    bucket.delete("out/valid.km")
    kmassets(*label)
    bucket.put("out/train.km", b"edited\n")
    assert "has been edited" in kmassets(*label, fails=True)
    assert bucket.get("out/train.km") == b"edited\n"
    bucket.delete("out/train.km")
    kmassets(*label)
    assert bucket.get("out/train.km") == expected

    np.save("frames.npy", np.random.default_rng(0).normal(size=(50, 3)))
    bucket.put("frames.npy", Path("frames.npy").read_bytes())
    assert "is an input" in kmassets(
        "fit", bucket / "frames.npy", "-o", bucket / "frames.npy", "-k", 2, "--replace", fails=True
    )


def test_an_object_that_appears_during_the_work_stays(kmassets, bucket, expected):
    def meanwhile(_method, path):
        if path.endswith("cy/2.wav"):
            bucket.put("out/train.km", b"theirs")

    audio, bucket.fault = bucket.put_folder("c"), meanwhile
    assert "--replace" in kmassets("label", audio, "--model", "km.npz", "-o", bucket / "out", fails=True)
    assert bucket.visible("out") == {"train.km": b"theirs"} != expected


def test_a_receipt_cannot_lead_out_of_its_folder(kmassets, bucket, expected):
    kmassets("label", "c", "--model", "km.npz", "-o", bucket / "out")
    receipt = json.loads(bucket.get("out/.kmassets/train.km.json"))
    receipt["outputs"][str(Path("local/train.km").absolute())] = receipt["outputs"]["train.km"]
    bucket.put("out/.kmassets/train.km.json", json.dumps(receipt).encode())
    assert "outside its folder" in kmassets("label", "c", "--model", "km.npz", "-o", bucket / "out", fails=True)
    assert Path("local/train.km").read_bytes() == expected


def test_dropped_connections_and_outages(kmassets, bucket, expected):
    audio = bucket.put_folder("c")
    command = "label", audio, "--model", "km.npz", "-o", bucket / "out", "--skip-bad"
    down = refusing("500 Internal Server Error", "InternalError")
    bucket.fault = lambda _method, path: path.endswith("bo/1.wav") and down
    said = kmassets(*command, fails=True)
    assert "bo/1.wav: the request failed" in said
    assert os.environ["AWS_ACCESS_KEY_ID"] not in said
    assert bucket.keys("out") == []

    bucket.requests.clear()
    bucket.fault = lambda *request: (
        down
        if request == ("PUT", f"/{bucket.name}/out/train.km")
        else request[1].endswith(".wav") and bucket.requests.count(request) == 1 and cut_short
    )
    assert "out/train.km: the request failed" in kmassets(*command, fails=True)
    bucket.fault = None
    bucket.requests.clear()
    kmassets(*command)
    assert bucket.count("GET", ".wav") == 0
    assert bucket.get("out/train.km") == expected


def test_an_interrupted_upload_leaves_no_labels_beside_another_dictionary(kmassets, bucket, expected):
    kmassets("label", "c", "--model", "km.npz", "-o", bucket / "out")
    assert bucket.get("out/train.km") == expected
    km.Codebook(km.Codebook.load("km.npz").centroids[:2]).save("two.npy")
    command = "label", "c", "--model", "two.npy", "--front-end", "mfcc", "-o", bucket / "out"
    bucket.fault = lambda method, path: method == "PUT" and path.endswith(".km") and refusing("403 No", "AccessDenied")
    assert "access denied" in kmassets(*command, "--replace", fails=True)
    assert bucket.visible("out") == {"dict.km.txt": b"0 1\n1 1\n"}
    bucket.fault = None
    kmassets(*command)
    assert set(bucket.get("out/train.km").split()) <= {b"0", b"1"}


def test_expired_credentials_skip_nothing(kmassets, bucket, expected):
    command = "label", bucket.put_folder("c"), "--model", "km.npz", "-o", "out", "--skip-bad"
    bucket.fault = lambda _method, path: path.endswith("bo/1.wav") and refusing("400 Bad Request", "ExpiredToken")
    assert "have expired" in kmassets(*command, fails=True)
    assert not Path("out/train.km").exists()
    bucket.fault = None
    kmassets(*command)
    assert Path("out/train.km").read_bytes() == expected


def test_a_server_encodes_objects_as_they_are_now(bucket, expected):
    codebook, paths = km.Codebook.load("km.npz"), sorted(Path("c").glob("*/*.*"))
    for name, path, line in zip("abcdab", paths, expected.splitlines(), strict=False):
        bucket.put(f"uploads/{name}", path.read_bytes())
        assert codebook.encode(bucket / f"uploads/{name}").tolist() == list(map(int, line.split()))


def test_what_is_missing_is_named(kmassets, bucket, monkeypatch):
    def said(source):
        return kmassets("fit", source, "-k", 2, "-o", "km.npz", fails=True)

    assert f"{bucket / 'nothing'}: cannot be read (No such object)" in said(bucket / "nothing")
    assert "no such bucket" in said("s3://no-such-bucket/audio")
    assert "no such object" in kmassets("label", "c", "--model", bucket / "km.npz", "-o", "l", fails=True)
    assert "hidden" not in said("https://host/audio.tsv?signature=hidden")
    assert "hidden" not in said(f"s3://id:hidden@{bucket.name}/audio")
    bucket.fault = lambda *_: refusing("403 Forbidden", "InvalidAccessKeyId")
    assert "credentials are wrong" in said(bucket / "audio")
    with monkeypatch.context() as patch:
        patch.setattr(S3FileSystem, "_cache", {})
        patch.delenv("AWS_ACCESS_KEY_ID")
        patch.delenv("AWS_SECRET_ACCESS_KEY")
        assert "no usable credentials" in said(bucket / "audio")
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3")  # noqa: SLF001
    monkeypatch.setitem(sys.modules, "s3fs", None)
    assert "needs the s3 extra" in said(bucket / "audio")


def test_pages_and_blocks(bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "4")
    monkeypatch.setattr(objects, "BLOCK_BYTES", 50_000)
    names, content = [f"{number % 2}/{number}" for number in range(10)], np.random.default_rng(0).bytes(120_000)
    for name in names:
        bucket.put(f"many/{name}", content)
    bucket.requests.clear()
    assert sorted(objects.under(bucket / "many")) == sorted(names)
    with files.open_file(bucket / "many/1/3") as file:
        assert b"".join(iter(lambda: file.read(777), b"")) == content
        file.seek(-70_001, os.SEEK_END)
        assert file.read(2) == content[49_999:50_001]
    assert len(bucket.requests) == 3 + 3
    bucket.put("many/0/0", content[::-1])
    with (
        pytest.raises(km.KmassetsError, match="replaced during this run"),
        files.open_file(bucket / "many/0/0") as file,
    ):
        file.read()


def test_a_project(kmassets, bucket, expected):
    from kmassets.project.watch import Watch

    km.Codebook.load("km.npz").save(bucket / "km.npz")
    kmassets("init", bucket.put_folder("c"), "--dir", "p", "--shards", 2)
    with Path("p/kmassets.toml").open("a") as file:
        file.write(f'use = "{bucket / "km.npz"}"\n[labels]\nforms = ["slamkit"]\npublish = "{bucket / "units"}"\n')
    shutil.rmtree("c")
    project = km.Project("p")
    for rank in (0, 1):
        project.run(rank=rank)
    name = re.search(rf"also at {bucket / 'units'}/([\w-]+)", kmassets("run", "p"))[1]
    assert bucket.visible(f"units/{name}") == visible_files(f"p/out/label_sets/{name}")
    assert bucket.get(f"units/{name}/train.km") == expected
    assert has_clips(Path("p/out/report.html").read_bytes())
    assert project.pending() == []
    kmassets("report", f"p/out/label_sets/{name}/train.km", "--model", bucket / f"units/{name[:12]}.npz")
    assert has_clips(Path("report.html").read_bytes())

    bucket.put(f"units/{name}/train.km", b"theirs")
    with pytest.raises(km.KmassetsError, match="is there already"):
        project.run()
    watch = Watch.load(project, "train")
    assert watch.look_now(project) == watch.look
    bucket.put("c/di/0.wav", bucket.get("c/ann/0.wav"))
    assert watch.look_now(project) != watch.look
    assert project.pending()[0].startswith("feature_shards")


@pytest.mark.slow
def test_ray(bucket, expected):
    """In a process of its own, since each can join only one cluster."""
    command = "label", bucket.put_folder("c"), "--model", "km.npz", "-o", bucket / "out", "--ray-address", "local"
    subprocess.run([sys.executable, "-m", "kmassets", *command], check=True)
    assert bucket.get("out/train.km") == expected


@pytest.mark.parametrize("start", ["gs://bucket", "hf://datasets/owner/name"])
@pytest.mark.usefixtures("new_machine")
def test_other_stores_with_a_file_system_in_memory(kmassets, expected, monkeypatch, start):
    class InMemory(MemoryFileSystem):
        store, pseudo_dirs, cachable = {}, [""], False

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, start[:2], InMemory)  # noqa: SLF001
    system = fsspec.filesystem(start[:2])
    system.put("c", f"{start[5:]}/c", recursive=True)
    command = "label", f"{start}/c", "--model", "km.npz", "-o", f"{start}/out"
    kmassets(*command)
    assert system.cat(f"{start[5:]}/out/train.km") == expected
    assert "Wrote" not in kmassets(*command)
