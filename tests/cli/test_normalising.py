"""Whether an encoder's audio is normalised, from one command to the next."""

from pathlib import Path

import pytest

from tests.corpora import visible_files, write_audio
from tests.frontends.test_encoder import save_model

ENCODER = "--front-end", "hf:model:1"


@pytest.fixture(autouse=True)
def large_model(kmassets):  # noqa: ARG001  It makes the working folder.
    save_model(Path("model"), "wavlm_large")
    write_audio("audio/a.wav")


@pytest.mark.parametrize("command", ["features audio -o out", "cmvn audio -o out", "fit audio -k 2 -o out/km.npy"])
def test_an_output_follows_its_mended_model(kmassets, command):
    kmassets(*command.split(), *ENCODER)
    assert "Up to date" in kmassets(*command.split(), *ENCODER)
    before = visible_files("out")
    Path("model/preprocessor_config.json").write_text('{"do_normalize": false}')
    assert "normalize changed from True to False" in kmassets(*command.split(), *ENCODER, fails=True)
    assert visible_files("out") == before
    kmassets(*command.split(), *ENCODER, "--replace")
    kmassets(*command.replace("out", "fresh").split(), *ENCODER)
    assert visible_files("out") == visible_files("fresh") != before


def test_an_option_that_is_kept_is_named(kmassets):
    assert "Going on" not in kmassets("features", "audio", "-o", "f", *ENCODER, "--option", "normalize=false")
    for _ in range(2):
        said = kmassets("features", "audio", "-o", "f", *ENCODER)
        assert "Going on with normalize=false" in said
        assert "Up to date" in said


@pytest.mark.parametrize("normalize", [False, True])
def test_a_fit_for_speechbrain_says_if_its_audio_was_not_normalised(kmassets, normalize):
    fit = "fit", "audio", "-k", 2, *ENCODER, "--option", f"normalize={normalize}"
    assert ("normalize=true" in kmassets(*fit, "-o", "a.pt", "--to", "speechbrain")) != normalize
    assert "SpeechBrain" not in kmassets(*fit, "-o", "a.bin")
