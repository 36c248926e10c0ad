"""Other tools' own files, against facts recorded with them."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile

from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus
from kmassets.formats.inputs.fairseq_manifest import manifest_line
from kmassets.formats.kaldi_matrix import read_archive, read_matrix


def matrices(source, **options):
    listing = read_corpus(source, **options)
    assert not listing.problems
    found = {u.id: listing.reader.read(u) for u in listing.utterances}
    assert [listing.reader.shape(u) for u in listing.utterances] == [matrix.shape for matrix in found.values()]
    return found


def samples(listing):
    return [soundfile.info(u.path).frames for u in listing.utterances]


@pytest.mark.parametrize(
    ("name", "speakers", "total"),
    [
        ("librispeech_test_other", [10] * 10, 12_265_681),
        ("librispeech_train_clean_100", [251], 50_251_839),
        ("librispeech_103", [20], 4_569_840),
        ("fsdd", [300], 1_034_030),
    ],
)
def test_speech_folders(data, name, speakers, total):
    listing = read_corpus(data / "speech" / name)
    assert list(Counter(u.speaker for u in listing.utterances).values()) == speakers
    assert sum(samples(listing)) == total


def test_every_audio_format_is_listed_under_its_own_id(data):
    listing = read_corpus(data / "audio_formats")
    assert [Path(u.path) for u in listing.utterances] == sorted((data / "audio_formats").iterdir(), key=str)
    assert {"stereo.wav", "stereo.sph", "LJ002-0020"} <= {u.id for u in listing.utterances}


@pytest.mark.parametrize("folder", ["asr", "hidden_unit", "phone_unit"])
def test_fairseq_manifests_are_written_back_as_they_came(data, folder):
    source = data / "fairseq/speechlm" / folder / "train_sample100.tsv"
    listing = read_corpus(source)
    rows = "".join(manifest_line(listing.root, u.path, u.samples) for u in listing.utterances)
    assert f"{listing.root.as_posix()}\n{rows}" == source.read_text()
    assert sum(1 + (u.samples - 400) // 320 for u in listing.utterances) == 70_098


@pytest.mark.parametrize(("name", "width"), [("base.L9", 768), ("large.L20", 1024), ("xlarge.L30", 1280)])
def test_hubert_features(data, name, width):
    source = data / f"fairseq/hubert_tests/sample.{name}.npy"
    stack = read_corpus(source).open(0)
    assert (stack.frames.shape, stack.lengths.tolist()) == ((596, width), [596])
    np.testing.assert_array_equal(stack.frames, np.load(source), strict=True)


def test_binary_compressed_and_text_archives_agree(data):
    plain, compressed, text = (
        matrices(data / f"kaldi/arks/tests/data/feats{kind}.ark") for kind in ("", "_compressed", "_ascii")
    )
    assert np.concatenate(list(plain.values())).shape == (2395, 13)
    assert list(compressed) == list(plain)
    assert list(text) == list(plain)[:2]
    for key, matrix in [*compressed.items(), *text.items()]:
        assert (matrix.shape, matrix.dtype) == (plain[key].shape, plain[key].dtype)
        np.testing.assert_allclose(matrix, plain[key], rtol=0, atol=1.2e-5)


def test_kaldi_fbank_in_binary_and_text(data):
    binary, text = (dict(read_archive(data / f"kaldi/fbank_reference/fbank_feat{s}.ark")) for s in ("", "_txt"))
    assert binary["test_wav"].shape == (941, 23)
    np.testing.assert_allclose(text["test_wav"], binary["test_wav"], rtol=0, atol=6e-6)


def test_ranges_and_a_repeated_key(data):
    root = data / "kaldi/arks"
    listing = read_corpus(root / "tests/data/feats_ascii.scp", root=root)
    _, whole, everything, head = (listing.reader.read(u) for u in listing.utterances[:4])
    np.testing.assert_array_equal(everything, whole)
    np.testing.assert_array_equal(head, whole[:6])
    assert len({u.id for u in listing.utterances}) == 6
    # The last two lines ask for columns 7 to 13 of 13. Kaldi refuses that too.
    with pytest.raises(InputError, match=r"7:13 .* outside its \(\d+, 13\)"):
        listing.reader.shape(listing.utterances[4])


def test_vectors_are_rows(data):
    root = data / "kaldi/arks"
    binary, text = matrices(root / "tests/data/conf.scp", root=root), matrices(root / "tests/data/conf_ascii.ark")
    assert len(binary) == 10
    assert np.hstack(list(binary.values())).shape == (1, 3373)
    np.testing.assert_allclose(np.hstack(list(text.values())), np.hstack(list(binary.values())), atol=1e-6)


def test_an_scp_whose_archive_is_elsewhere_asks_for_the_root(data):
    with pytest.raises(InputError, match=r"none of its 10 entries .* all .*conf\.scp:1: there is no .*--root"):
        read_corpus(data / "kaldi/arks/tests/data/conf.scp")


@pytest.mark.parametrize("name", ["ali.ark", "ali_ascii.ark"])
def test_alignments_are_not_features(data, name):
    with pytest.raises(InputError, match="alignments"):
        read_corpus(data / "kaldi/arks/tests/data" / name)


def test_matrices_without_a_key(data):
    text, binary = (
        read_matrix(data / "cmvn/kaldi_text/global_cmvn.stats"),
        read_matrix(data / "cmvn/kaldi_binary/cmvn.ark"),
    )
    assert (text.shape, text[0, -1]) == ((2, 41), 1.679838e9)
    assert (binary.shape, binary[0, -1]) == ((2, 84), np.float32(3.9379197e8))


def test_a_data_folder_with_features(data):
    folder = data / "kaldi/mini_librispeech2"
    listing = read_corpus(folder)
    assert [m.shape for m in matrices(folder).values()] == [(1987, 13), (693, 13), (969, 13)]
    assert [u.speaker for u in listing.utterances] == ["lbi-3536-23268", "lbi-6241-61943", "lbi-8842-304647"]
    assert listing.rate == 100


def test_a_data_folder_with_a_speaker_too_many(data):
    listing = read_corpus(data / "kaldi/librispeech_dummy_train")
    assert (len(listing.utterances), len({u.speaker for u in listing.utterances})) == (100, 10)


@pytest.mark.parametrize(
    ("name", "count", "cause"),
    [
        ("kaldi/mini_librispeech", 38, "never run"),
        ("kaldi/mini_librispeech2", 3, "never run"),
        ("kaldi/mini_librispeech/lhotse/recordings.jsonl.gz", 38, "never run"),
        ("kaldi/mini_librispeech2/lhotse/recordings.jsonl.gz", 3, "never run"),
        ("lists/funasr/train.jsonl", 4, "never fetched"),
        ("lists/funasr/val.jsonl", 2, "never fetched"),
        ("lists/funasr/train_wav.scp", 4, "never fetched"),
    ],
)
def test_lists_of_nothing_but_pipes_or_addresses(data, name, count, cause):
    with pytest.raises(InputError, match=f"none of its {count} entries can be used, all .*:1: .*{cause}"):
        read_corpus(data / name, audio=True)


@pytest.mark.parametrize("name", ["data.list", "wav.scp"])
def test_wenet_lists(data, name):
    root = data / "lists/wenet"
    listing = read_corpus(root / "test/resources/dataset" / name, root=root)
    assert samples(listing) == [68_496, 139_680]
    assert listing.utterances[0].id == "test/resources/dataset/aishell-BAC009S0724W0121"


def test_nemo_manifest(data):
    listing = read_corpus(data / "lists/nemo/aishell_test_200.jsonl")
    assert (len(listing.utterances), listing.utterances[0].end) == (200, 3.553)


def test_lhotse_arrays(data, monkeypatch):
    monkeypatch.chdir(data / "lists/lhotse")
    recordings, cuts, bare = (
        read_corpus(Path(f"test/fixtures/libri/{name}.json")) for name in ("audio", "cuts", "cuts_no_feats")
    )
    assert samples(recordings) == samples(cuts) == [256_640] == [recordings.utterances[0].samples]
    (cut,) = cuts.utterances
    assert (cut.speaker, int(cut.start * 16_000), int(cut.end * 16_000)) == ("libri-spk1", 0, 160_000)
    assert bare.utterances == [cut._replace(speaker=None)]


@pytest.mark.parametrize(
    ("name", "shape", "opening", "largest"),
    [
        ("siftsmall_query.fvecs", (100, 128), [1, 3, 11, 110, 62], 169),
        ("siftmicro_base.fvecs", (100, 128), [0, 16, 35, 5, 32], 157),
        ("siftsmall_groundtruth.ivecs", (100, 100), [2176, 3752, 882], 9999),
        ("siftsmall_learn_256pts.fbin", (256, 128), [], 143),
    ],
)
def test_sift_vectors(data, name, shape, opening, largest):
    stack = read_corpus(data / "vectors/siftsmall" / name).open(0)
    assert (stack.frames.shape, stack.frames.min(), stack.frames.max(), stack.lengths) == (shape, 0, largest, None)
    assert stack.frames[0, : len(opening)].tolist() == opening
