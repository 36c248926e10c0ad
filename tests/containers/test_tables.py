"""Tables with a header, as corpora publish them and as spreadsheets save them."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus
from tests.corpora import write_audio
from tests.frontends.test_in_memory import samples_of


def listed(path, text, **options):
    path.write_bytes(text.encode())
    listing = read_corpus(path, **options)
    assert not listing.problems
    return [(u.id, Path(u.path).relative_to(path.parent).as_posix(), u.speaker) for u in listing.utterances]


def test_common_voice_with_open_quotes_and_its_clips(tmp_path):
    sentences = ['"Wait, she said.', "Plain.", 'He left."', '"So" it is.', '"Open again']
    rows = "".join(f"c{n}\t{n}.mp3\t{sentence}\t2\t\t\n" for n, sentence in enumerate(sentences))
    (tmp_path / "clips").mkdir()
    found = listed(tmp_path / "train.tsv", f"client_id\tpath\tsentence\tup_votes\tage\tsegment\n{rows}")
    assert found == [(f"{n}", f"clips/{n}.mp3", f"c{n}") for n in range(5)]


@given(
    st.lists(st.text(' a派",;\t\n', max_size=8), min_size=1, max_size=4),
    st.permutations(range(4)),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "My recordings\r\n\r\n", "sep=;\n"]),
    st.sampled_from([[], [""]]),
)
def test_a_saved_spreadsheet_reads_like_a_clean_table(tmp_path, texts, order, delimiter, quoting, opening, margin):
    rows = [["ID", "Audio File", "Speaker ID", "Text"]]
    rows += [[f"00{n}", f"José/a, {n}.WAV", "Ana María", text] for n, text in enumerate(texts)] + [[""] * 4]
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows(
        [*margin, *(row[n] for n in order), *margin] for row in rows
    )
    assert listed(tmp_path / "a.csv", opening + saved.getvalue()) == [tuple(row[:3]) for row in rows[1:-1]]


@pytest.mark.parametrize(
    "text",
    [
        "path\na.wav\n",
        ",file\n0,a.wav\n",
        "\tfile\n0\ta.wav\n",
        "path\tsamples\na.wav\t1\n",
        "wav|text\na.wav|Hi, you\n",
    ],
)
def test_the_least_that_is_a_table(tmp_path, text):
    assert listed(tmp_path / "a.txt", text) == [("a", "a.wav", None)]


def test_a_first_row_is_never_taken_for_a_header(tmp_path):
    (tmp_path / "a.csv").write_text("x.pcm,hello\nb.wav,there\n")
    with pytest.raises(InputError):
        read_corpus(tmp_path / "a.csv")


def test_several_columns_need_the_option(tmp_path):
    path, text = tmp_path / "a.csv", "id,clean,noisy,bare\nu,c.wav,n.wav,b\n"
    with pytest.raises(InputError, match=r"several columns of audio: \['clean', 'noisy'\].*--audio-column"):
        listed(path, text)
    assert listed(path, text, audio_column="Noisy") == [("u", "n.wav", None)]
    assert listed(path, "id,bare\nu,b\n", audio_column="bare") == [("u", "b", None)]
    assert listed(tmp_path / "metadata.jsonl", '{"file_name": "a.wav"}', audio_column="file_name") == [
        ("a", "a.wav", None)
    ]
    with pytest.raises(InputError, match="has no columns"):
        listed(tmp_path / "wav.scp", "a a.wav", audio_column="wav")


def test_bad_rows_are_named(tmp_path):
    (path := tmp_path / "a.csv").write_text("path,text,speaker\n,lost,s\na.wav,fine,s\nb.wav,one, two,s\n")
    listing = read_corpus(path)
    assert [u.id for u in listing.utterances] == ["a"]
    assert [(Path(own.place).name, own.cause[:16]) for own in listing.problems] == [
        ("a.csv:2", "the row has no f"),
        ("a.csv:4", "the row has more"),
    ]


@pytest.mark.parametrize("suffix", ["wav", "mp3"])
def test_segments_in_samples_and_in_seconds(tmp_path, suffix):
    write_audio(tmp_path / f"a.{suffix}", 1)
    whole = samples_of(read_corpus(tmp_path / f"a.{suffix}").utterances[0])
    lists = {
        "a.csv": f"ID,duration,wav,start,stop,spk_id\nu,0.5,$data_root/a.{suffix},1001,9003,s\n",
        "a.json": json.dumps({"u": {"wav": {"file": f"{{data_root}}/a.{suffix}", "start": 1001, "stop": 9003}}}),
        "b.csv": f"file;start;end\na.{suffix};0,0625625;0,5626875\n",
    }
    for name, text in lists.items():
        (tmp_path / name).write_text(text)
        (utterance,) = read_corpus(tmp_path / name).utterances
        np.testing.assert_array_equal(samples_of(utterance), whole[1001:9003])
        clip = utterance._replace(start=utterance.start + 0.125, end=utterance.start + 0.25)  # As the report asks.
        np.testing.assert_array_equal(samples_of(clip), whole[3001:5001])
    with pytest.raises(InputError, match="could be seconds or samples"):
        listed(tmp_path / "c.csv", "wav,start,stop\na.wav,0,2\n")


def test_speechbrains_own_lists(data, tmp_path):
    folder = data / "lists/speechbrain"
    for name in ("ASR_dev.json", "VAD_dev.json"):
        entries = json.loads((folder / name).read_text())
        listing = read_corpus(folder / name, root=tmp_path)
        assert [(u.id, u.speaker) for u in listing.utterances] == [(k, v.get("spk_id")) for k, v in entries.items()]
    soundfile.write(tmp_path / "valid.wav", ramp := np.arange(64000) / 2**16, 16000, "FLOAT")
    np.testing.assert_array_equal(samples_of(listing.utterances[1]), ramp[32000:])
    with (folder / "ASR_train.csv").open() as file:
        rows = [(row["ID"], str(tmp_path / row["wav"]), row["spk_id"]) for row in csv.DictReader(file)]
    listing = read_corpus(folder / "ASR_train.csv", root=tmp_path)
    assert [u[:3] for u in listing.utterances] == rows
    assert listing.left_out == [("1 column of other audio than wav", ["audio_path"])]
