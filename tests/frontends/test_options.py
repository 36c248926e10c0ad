import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.codebook import FrameKind
from kmassets.core.errors import InputError
from kmassets.frontends import describe, open_front_end
from kmassets.frontends.toolkits import front_end_for


@pytest.mark.parametrize("name", ["mfcc", "funasr", "wenet", "espnet"])
def test_a_kind_survives_json_and_describes_itself(name):
    kind = describe(name)
    assert describe(kind.front_end, json.loads(json.dumps(kind.options))) == kind


def test_text_means_what_the_value_does():
    typed = describe(" FunASR", {"lfr_m": "7", "lfr_n": " 6", "dither": "0", "snip_edges": "False", "window": "Povey"})
    kind = describe("funasr", {"lfr_m": 7, "lfr_n": 6.0, "dither": 0, "snip_edges": False, "window": "povey"})
    assert json.dumps(typed.options) == json.dumps(kind.options)
    assert (typed.front_end, typed.rate, open_front_end(typed).dim) == ("funasr", pytest.approx(100 / 6), 560)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mel", {}, "Use mfcc, funasr, wenet, espnet or hf:MODEL:LAYER"),
        ("mfcc", {"mels": 3}, "no option 'mels'. Did you mean n_mels. The options are .*n_mels"),
        ("mfcc", {"window": "hann"}, "Give povey or hamming"),
        ("mfcc", {"n_mels": 22.5}, "whole number"),
        ("mfcc", {"n_mels": True}, "whole number"),
        ("mfcc", {"dither": "nan"}, "dither cannot be"),
        ("mfcc", {"n_mels": 10}, "cepstra is more than n_mels"),
        ("mfcc", {"frame_length": 0.5}, "8 samples"),
        ("mfcc", {"high_freq": 9000}, "within 8000 Hz"),
        ("wenet", {"n_mels": 300}, "256 bins"),
        ("espnet", {"fs": 8000}, "no option 'fs'. The options are .*sample_rate"),
        ("espnet", {"win_length": 800}, "window of 800 samples does not suit an n_fft of 512"),
        ("espnet", {"sample_rate": 8000, "fmax": 7600}, "within 4000 Hz"),
    ],
)
def test_refusals_say_what_is_valid(name, options, message):
    with pytest.raises(InputError, match=message):
        describe(name, options)


def test_frames_of_an_unknown_kind_have_no_front_end():
    with pytest.raises(InputError, match="--front-end"):
        open_front_end(FrameKind())


VALUES = st.integers(0, 60) | st.floats(0, 60) | st.sampled_from([1e-300, 1000, "8000", "true", "x", None, 1e400])


@pytest.mark.parametrize("name", ["mfcc", "espnet"])
@settings(max_examples=200)
@given(drawn=st.data())
def test_any_accepted_options_give_finite_frames(name, drawn, noise, record, run):
    options = drawn.draw(st.dictionaries(st.sampled_from(list(describe(name).options)), VALUES, max_size=3))
    try:
        kind = describe(name, options)
    except InputError:
        return
    assert describe(kind.front_end, kind.options) == kind
    assert np.isfinite(run(open_front_end(kind), record(noise[:3000]))[0]).all()


def test_describing_loads_nothing_heavy():
    code = "import sys, kmassets.frontends as f; f.describe('mfcc'); f.describe('espnet'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "torch", "scipy", "soundfile", "pydantic"} & set(modules)


@pytest.mark.parametrize(
    ("formats", "named", "expected"),
    [
        (["wenet"], None, "wenet"),
        (["kaldi", "espnet", "fairseq"], None, "espnet"),
        (["am-mvn", "funasr"], None, "funasr"),
        (["am-mvn"], " FunASR", "funasr"),
        (["kaldi", "kaldi-text", "fairseq"], None, None),
        (["fairseq"], "wenet", "wenet"),
        (["espnet", "wenet"], "hf:Codebook:6", "hf:Codebook:6"),
    ],
)
def test_formats_imply_their_toolkits_front_end(formats, named, expected):
    assert front_end_for(formats, named) == expected


@pytest.mark.parametrize(
    ("formats", "named", "message"),
    [
        (["wenet", "espnet"], None, "wenet and espnet.*different frames"),
        (["wenet", "am-mvn"], "wenet", "wenet and am-mvn"),
        (["espnet"], "mfcc", "front end espnet, not those of mfcc"),
        (["kaldi", "wenet"], "funasr", "front end wenet, not those of funasr"),
    ],
)
def test_one_toolkits_frames_are_not_written_for_another(formats, named, message):
    with pytest.raises(InputError, match=message):
        front_end_for(formats, named)
