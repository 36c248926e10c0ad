import json
import math
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import homogeneity_score, mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from kmassets.analysis.evaluate import describe, evaluate
from kmassets.core.errors import InputError
from kmassets.formats import references
from kmassets.formats.labels import words


def saved(path, lines):
    path.write_text("".join(" ".join(map(str, line)) + "\n" for line in lines), encoding="utf-8")
    return path


def manifest(folder, names):
    (folder / "a.tsv").write_text("/audio\n" + "".join(f"{name}.wav\t16000\n" for name in names), encoding="utf-8")


def textgrid(path, phones):
    intervals = "".join(f'{at / 100} {(at + 1) / 100} "{phone}"\n' for at, phone in enumerate(phones))
    span = f"0 {len(phones) / 100}"
    head = f'"ooTextFile"\n"TextGrid"\n{span} <exists> 1\n"IntervalTier" "phones" {span} {len(phones)}\n'
    path.write_text(head + intervals, encoding="utf-8")


@pytest.fixture
def speechlm(data):
    folder = data / "fairseq/speechlm"
    return folder / "hidden_unit/train_sample100.km", folder / "phone_unit/train_sample100.phn"


@pytest.mark.parametrize("form", ["parallel", "table", "textgrids"])
def test_the_figures_of_fairseq_from_every_form_of_reference(speechlm, tmp_path, form):
    labels, reference = speechlm
    names = [row.split("/")[-1].split(".")[0] for row in labels.with_suffix(".tsv").read_text().splitlines()[1:]]
    phones = dict(zip(names, map(str.split, reference.read_text().splitlines()), strict=True))
    if form == "table":
        reference = tmp_path / "phones.tsv"
        reference.write_text("".join(f"{name}\t{','.join(phones[name])}\n" for name in reversed(names)))
    elif form == "textgrids":
        reference = tmp_path
        for name in names:
            textgrid(tmp_path / f"{name}.TextGrid", phones[name])
    evaluation = evaluate(labels, reference=reference, upsample=2)
    figures = json.loads(json.dumps(evaluation.figures, allow_nan=False))
    assert [round(figures[key], 4) for key in ("pnmi", "phone_purity", "cluster_purity")] == [0.6929, 0.5959, 0.1878]
    assert [figures[key] for key in ("frames", "k", "rate", "phones")] == [70_098, 500, 50, 154]
    assert evaluation.table.shape == (len(evaluation.phones), len(evaluation.unit_counts))
    assert dict(describe(figures))["PNMI"].startswith("0.6929 ")


def test_real_lengths_name_the_setting_that_fits(speechlm):
    units, phones = speechlm
    with pytest.raises(InputError, match=r"\.km:1: has 704 labels where .* 1,407 frames.* Pass --upsample 2\.$"):
        evaluate(units, reference=phones)
    with pytest.raises(InputError, match="swap the two files and pass --upsample 2"):
        evaluate(phones, reference=units)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([290, 590], r"Pass --upsample 1 --pad 5\."),
        ([225, 450], "the labels have 75, which no --upsample fits"),
        ([600, 300], "same audio"),
        ([300, 500], r"a\.km:2: .* 1 of the 2 utterances.* same audio"),
        ([0, 600], "same audio"),
    ],
)
def test_other_lengths_that_disagree(tmp_path, lengths, message):
    reference = saved(tmp_path / "b.km", [[1] * 300, [2] * 600])
    with pytest.raises(InputError, match=message):
        evaluate(saved(tmp_path / "a.km", [[0] * length for length in lengths]), reference=reference)


def test_textgrids_name_the_rate_that_fits(tmp_path):
    manifest(tmp_path, "a")
    textgrid(tmp_path / "a.TextGrid", "A" * 200 + "B" * 200)
    labels = saved(tmp_path / "a.km", [[0] * 150 + [1] * 149])
    with pytest.raises(InputError, match=r"pass --rate 75\."):
        evaluate(labels, reference=tmp_path)
    assert evaluate(labels, reference=tmp_path, rate=75).figures["pnmi"] == pytest.approx(1)


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(-3, 3)), min_size=1, max_size=5),
    st.integers(1, 3),
    st.integers(0, 2),
    st.integers(1, 30),
)
def test_frames_are_padded_repeated_and_cut_across_any_blocks(tmp_path, sizes, upsample, pad, piece):
    random = np.random.default_rng(0)
    lines = [random.integers(12, size=length).tolist() for length, _ in sizes]
    stretched = [np.repeat(line[:1] * pad + line + line[-1:] * pad, upsample) for line in lines]
    phones = [random.integers(4, size=max(len(x) + more, 0)) for x, (_, more) in zip(stretched, sizes, strict=True)]
    pairs = np.array([pair for both in zip(phones, stretched, strict=True) for pair in zip(*both, strict=False)])
    assume(len(pairs))
    with mock.patch.object(words, "PIECE", piece):
        labels, reference = saved(tmp_path / "a.km", lines), saved(tmp_path / "b.km", phones)
        evaluation = evaluate(labels, reference=reference, upsample=upsample, pad=pad)
    rows = [evaluation.phones.index(str(phone)) for phone in np.unique(pairs[:, 0])]
    np.testing.assert_array_equal(evaluation.table.select(rows, np.unique(pairs[:, 1])), contingency_matrix(*pairs.T))
    assert evaluation.figures["frames_compared"] == len(pairs)


def test_speakers_come_from_the_manifest_unless_given(tmp_path, monkeypatch):
    monkeypatch.setattr(words, "PIECE", 5)
    manifest(tmp_path, ["s/a", "t/b", "c", "s/d"])
    labels = saved(tmp_path / "a.km", [[0, 0, 1], [1, 2, 2, 2], [5, 5], [0, 2], []])
    figures = evaluate(labels).figures
    speakers, units = list("sssttttss"), [0, 0, 1, 1, 2, 2, 2, 0, 2]
    assert figures["speaker_nmi"] == pytest.approx(homogeneity_score(speakers, units))
    assert figures["speaker_information"] == pytest.approx(mutual_info_score(speakers, units) / math.log(2))
    assert (figures["speakers"], figures["utterances"]) == (2, 4)
    assert evaluate(labels, speakers=list("wxyz")).figures["speakers"] == 4


def test_what_cannot_be_known_is_absent(tmp_path):
    labels = saved(tmp_path / "a.km", [[3, 3], []])
    figures = evaluate(labels, reference=saved(tmp_path / "b.km", [["x", "x"]])).figures
    assert not figures.keys() & {"pnmi", "rate", "bitrate", "speaker_nmi"}
    assert dict(describe(figures))["Units used"] == "1 of 4 (k is taken from the highest label)"
    assert evaluate(labels, k=6).unit_counts.tolist() == [0, 0, 0, 2, 0, 0]


def test_utterances_that_the_reference_lacks_are_counted(tmp_path):
    manifest(tmp_path, "ab")
    (reference := tmp_path / "phones.tsv").write_text("b\tA,B,B\n")
    figures = evaluate(saved(tmp_path / "a.km", [[0], [1, 2]]), reference=reference).figures
    assert [figures[key] for key in ("utterances_without_reference", "frames_cut", "pnmi")] == [1, 1, 1]
    assert "Left out" in dict(describe(figures))


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.km": "\n\n"}, {}, "holds no labels"),
        ({"dict.km.txt": "0 1\n1 1\n"}, {}, "the label 2, but its codebook or dictionary has 2"),
        ({"dict.km.txt": "a 1\n"}, {}, "does not list cluster numbers"),
        ({"a.tsv": "/audio\na.wav\t9\n"}, {}, "has 2 lines, but .* lists 1"),
        ({"p.tsv": "a\tA,B\n"}, {"reference": "p.tsv"}, "Pass --manifest"),
        ({"p.km": "\n\n"}, {"reference": "p.km"}, "no frame for any label"),
        ({}, {"reference": "absent"}, "absent: cannot be read"),
        ({}, {"upsample": 0}, "--upsample: 0 is out of range"),
        ({}, {"pad": 10**9}, "--pad"),
        ({}, {"rate": math.nan}, "--rate"),
        ({}, {"speakers": ["s"]}, "speakers has 1"),
    ],
)
def test_refusals(tmp_path, files, options, message):
    for name, text in {"a.km": "0 1\n2\n", **files}.items():
        (tmp_path / name).write_text(text)
    options = {key: tmp_path / value if key == "reference" else value for key, value in options.items()}
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path / "a.km", **options)


def test_memory_does_not_follow_the_length_of_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr(references, "_BYTES_IN_MEMORY", 1)
    labels, peaks = tmp_path / "a.km", []
    for repeats in (1, 200_000, 2_000_000):  # The first loads the kernels.
        labels.write_bytes(b"1 2 " * repeats)
        tracemalloc.start()
        assert evaluate(labels, reference=labels).figures["frames_compared"] == 2 * repeats
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2**20


def test_figures_state_the_labels_behind_them(tmp_path):
    manifest(tmp_path, ["s/a", "t/b", "c"])
    (reference := tmp_path / "phones.tsv").write_text("b\tA,A,B,B,B\n")
    found = evaluate(saved(tmp_path / "a.km", [[0] * 50, [0, 1, 1, 1], [1] * 50]), reference=reference, upsample=2)
    assert [found.figures[key] for key in ("speaker_frames", "labels_compared", "frames_compared")] == [54, 3, 5]
    (caution,) = [line for line in found.summary() if "Chance" in line]
    assert "PNMI and phone purity of these labels: the sample is 3 labels, or 1.5 for each unit" in caution
