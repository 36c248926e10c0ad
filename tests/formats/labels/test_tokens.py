"""Subwords, and the forms that language models read."""

import json
import pickle
import tracemalloc
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from kmassets import Subwords
from kmassets.core.errors import InputError
from kmassets.formats.labels import LABEL_FORMS, tables
from kmassets.formats.labels.characters import MAX_UNITS, as_text, as_units
from kmassets.formats.labels.subwords import check_size, learn, sample
from tests.formats.labels.test_forms import LINES, audio, converted


def distinct(line):
    return [unit for unit, _ in groupby(line)]


@pytest.fixture(scope="module")
def large():
    """Its units go past ESPnet's characters, and it has seen only four of them."""
    return Subwords(learn(sample([np.array([0, 39_999, 21_000, 35_328] * 50, np.int32)], 1), 40_000, 40_010))


@given(st.lists(st.sampled_from([0, 39_999, 21_000, 35_327, 35_328]) | st.integers(0, 39_999), max_size=30))
def test_tokens_give_back_the_units_without_repeats(large, units):
    tokens = large.encode(units)
    assert all(3 <= token < len(large) for token in tokens)
    assert large.decode([1, *tokens, 2, 0]).tolist() == distinct(units)
    assert large.decode([*large.encode([7])] * 3).tolist() == [7]  # A language model may repeat a token.


def test_every_unit_has_a_character_and_a_token(large):
    units = np.arange(MAX_UNITS, dtype=np.int32)
    text = as_text(units).encode().decode()
    assert text[:35_328] == "".join(chr(0x4E00 + unit) for unit in range(35_328))
    assert len(text.split()) == 1
    np.testing.assert_array_equal(as_units(text), units)
    np.testing.assert_array_equal(large.decode(large.encode(units[:40_000])), units[:40_000])
    with pytest.raises(InputError, match="1,083,904 to give"):
        check_size(2_000_000, MAX_UNITS + 1)


def test_a_long_line_is_learned_from_to_its_end():
    line = np.array([0, 1] * 40_000 + [2, 3] * 40_000, np.int32)
    stretches = list(sample([line], 0.25))
    assert abs(sum(map(len, stretches)) - len(line) / 4) <= 1024
    model = learn(stretches, 4, 15)
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model)
    assert [theirs.id_to_piece(token) for token in range(3)] == ["<unk>", "<s>", "</s>"]
    assert {"一丁" * 8, "丂七" * 8} <= set(map(theirs.id_to_piece, range(15)))
    assert len(Subwords(model).encode(line)) == len(line) / 16


def test_lists_and_pickles(large):
    several = pickle.loads(pickle.dumps(large)).encode([np.array([5, 5]), [], [0, 39_999]])
    assert [large.decode(own).tolist() for own in several] == [[5], [], [0, 39_999]]


@pytest.mark.parametrize(
    ("units", "message"),
    [([40_000], "has no token"), ([-1], "from 0 to"), ([0.5], "whole numbers"), (np.ones((3, 2), int), "one stream")],
)
def test_what_is_not_its_units_is_refused(large, units, message):
    with pytest.raises(InputError, match=message):
        large.encode(units)


@pytest.mark.parametrize("content", [b"", b"0 1\n1 1\n", None])
def test_what_is_no_model_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "a.model").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.model"):
        Subwords.load(tmp_path / "a.model")


@given(LINES, st.permutations(["b", "B", "a-1", "a", "é", "話/1"]))
def test_asr2_is_what_espnets_recipe_makes(tmp_path, lines, names):
    rows = sorted(zip(names, lines, strict=False), key=lambda row: row[0].encode())
    expected = [
        "".join(f"{name} {''.join(chr(0x4E00 + unit) for unit in kept(line))}\n" for name, line in rows)
        for kept in (distinct, list)
    ]
    assert converted(tmp_path, "asr2", lines, [audio(name) for name in names[: len(lines)]]) == expected


def test_slamkits_own_files_come_out_byte_for_byte(tmp_path, data):
    theirs = [(data / "units/slamkit" / name).read_text() for name in ("features.jsonl", "tokens.jsonl")]
    rows = list(map(json.loads, theirs[0].splitlines()))
    lines = [np.repeat(row["units"], row["duration"]) for row in rows]
    utterances = [audio("a")._replace(path=row["file_name"]) for row in rows]
    assert converted(tmp_path, "slamkit", lines, utterances, 4096) == theirs


def test_abx_names_survive_their_readers(tmp_path):
    utterances, lines = [audio("s/a.1"), audio("話")], [[3, 3, 17], []]
    for form, key, names in ("fastabx", "audio", ["a.1.wav", "話"]), ("discophon", "file", ["a.1", "話"]):
        rows = map(json.loads, converted(tmp_path, form, lines, utterances)[0].splitlines())
        assert list(rows) == [{key: name, "units": line} for name, line in zip(names, lines, strict=True)]
        with pytest.raises(InputError, match="also that of"):
            LABEL_FORMS[form].check([audio("s/a"), audio("t/a")])


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_datasets_opens_a_folder_of_tables(tmp_path, form):
    from datasets import load_dataset

    ids = ["007", "1e5", "null", 'говорить "a"\\', "話\u2028😀", "=1+1"]
    units, none = np.array([3, 17], np.int32), np.empty(0, np.int32)
    splits = {"train": [(name, "", [units]) for name in ids], "valid": [("1", "103", [none]), ("2", "", [units])]}
    (tmp_path / form).mkdir()
    for split, rows in splits.items():
        path = tmp_path / tables.table_name(form, split)
        tables.TABLE_FORMS[form]((tables.Row(*row) for row in rows), ["units"], path)
    corpus = load_dataset(str(tmp_path / form), cache_dir=str(tmp_path / "cache"))
    assert corpus["train"].to_list() == [{"id": name, "speaker": "", "units": [3, 17]} for name in ids]
    assert corpus["validation"][0] == {"id": "1", "speaker": "103", "units": []}


def test_parquet_holds_few_rows_at_once(tmp_path):
    rows = (tables.Row(str(number), "", [np.full(10_000, number, np.int32)]) for number in range(800))
    tables.TABLE_FORMS["parquet"]([], ["units"], path := Path(tmp_path, "a"))  # It loads the library.
    tracemalloc.start()
    tables.TABLE_FORMS["parquet"](rows, ["units"], path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6  # All rows take 32 MB.
    assert parquet.read_table(path, columns=["id"])["id"].to_pylist() == list(map(str, range(800)))


def test_an_error_in_reading_the_labels_stays_our_own():
    def stretches():
        yield np.arange(3, dtype=np.int32)
        raise InputError("train.km", "is damaged", "Label it again")

    with pytest.raises(InputError, match="Label it again"):
        learn(stretches(), 3, 8)
