"""A mistyped command does what was meant, or says what to type and leaves nothing behind."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import soundfile

import kmassets as km
from kmassets.cli import main
from kmassets.cli.command import EXAMPLES
from kmassets.core.codebook import Codebook, FrameKind
from kmassets.formats.codebooks import CODEBOOK_FORMATS

FIT = "fit rec -k 2 -o km.npy"


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("rec/a.wav", "rec/b.wav", "my own rec/a.wav"):
        Path(name).parent.mkdir(exist_ok=True)
        soundfile.write(name, np.random.default_rng(0).normal(0, 0.1, 1600), 16000)
    Path("logs/alice/3_feature256").mkdir(parents=True)
    np.save("logs/alice/3_feature256/0.npy", np.random.default_rng(0).normal(size=(40, 256)).astype(np.float32))
    np.save("centres.npy", np.eye(2))


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("lable rec", "Did you mean label?"),
        ("train rec", "Did you mean fit?"),
        ("-help", "Did you mean --help?"),
        ("fit rec -o km.npy", "Example: kmassets fit recordings -k 100 -o km.bin"),
        ("fit rec -k -o km.npy", "-k needs a value"),
        ("fit rec -K 2 -o km.npy", "Did you mean -k?"),
        ("fit rec -k 2 -output km.npy", "Did you mean --output?"),
        ("label rec --model centres.npy -o --skip-bad", "-o needs a value"),
        (f"{FIT} --per_speaker", "Did you mean --per-speaker?"),
        (f"{FIT} \u2013per-speaker", "Did you mean --per-speaker? Type the dash yourself"),
        (f"{FIT} --force", "Did you mean --replace?"),
        (f"{FIT} --replace=no", "takes no value"),
        ("fit my own rec -k 2 -o km.npy", "quotation marks around it: 'my own rec'"),
        ("features rec/a.wav rec/b.wav -o feat", "Give a folder rather than its files"),
        ("features rec -o \u201cfeat\u201d", "quotation mark"),
        (r"features rec -o 'logs\feat'", "Write / between folders"),
        ("features rec -o ''", "it is empty"),
        ("index Logs/alcie -o logs/alice", "Did you mean logs/alice?"),
        ("index logs/alice -o logs/alice/alice.idx", "ends in .index"),
        ("convert centres.npy ./centres.npy", "is an input"),
        ("convert centres.npy -o km.bin", "Example: kmassets convert km.bin centroids.npy"),
        (f"{FIT} --to sovits", "Did you mean so-vits-svc?"),
        (f"{FIT} --front-end mfc", "Did you mean mfcc?"),
        (f"{FIT} --front-end org/model", "hf:org/model:LAYER"),
        (f"{FIT} --front-end hf:https://huggingface.co/org/model/tree/main:9", "Write hf:org/model:9."),
        (f"{FIT} --option n-mels=20", "Did you mean n_mels?"),
    ],
)
def test_a_slip_gets_its_remedy(kmassets, line, advice):
    before = set(Path().rglob("*"))
    assert advice in kmassets(*shlex.split(line), fails=True)
    assert set(Path().rglob("*")) == before


def test_other_spellings_mean_the_same(kmassets, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("logs").absolute()))
    Path("rec").rename(odd := "-r\\ec\u201d")
    kmassets("fit", "-k=3", "-o=~/a.npy", "--", odd)
    kmassets("fit", f"./{odd}", "-k3", f"-o{odd}/b.npy")
    assert np.load("logs/a.npy").shape == (3, 39)
    np.testing.assert_array_equal(np.load("logs/a.npy"), np.load(f"{odd}/b.npy"))
    assert kmassets("help", "fit") == kmassets("fit", "my", "own", "rec", "-h")


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_parse(name):
    assert main.commands[name].make_context(name, shlex.split(EXAMPLES[name])).params


def test_an_index_gets_the_name_that_was_last_asked_for(kmassets):
    own = "added_IVF1_Flat_nprobe_1_alice_v1.index"
    for output, name in [("", own), ("alice.index", "alice.index"), ("", own)]:
        for said in ("Wrote", "Up to date:"):
            assert f"{said} logs/alice/{name}" in kmassets("index", "logs/alice", "-o", f"logs/alice/{output}")
        assert [path.name for path in Path("logs/alice").glob("*.index")] == [name]


def test_features_that_were_replaced_since_are_refused():
    features = km.extract("rec", "feat")
    km.extract("rec", "feat", front_end="wenet", replace=True)
    with pytest.raises(km.KmassetsError):
        km.fit(features, 2)


@pytest.mark.parametrize("normalize", [False, True])
def test_an_export_for_speechbrain_says_if_its_audio_was_not_normalised(kmassets, normalize):
    kind = FrameKind("hf:org/model:3", {"normalize": normalize})
    CODEBOOK_FORMATS["npz"].write(Path("a.npz"), Codebook(np.eye(2, dtype=np.float32), kind))
    assert ("normalize=true" in kmassets("convert", "a.npz", "a.pt", "--to", "speechbrain")) != normalize
