from collections import Counter
from itertools import groupby
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.label_forms import FORM_NAMES
from kmassets.formats.labels import LABEL_FORMS, named_lines, tables, words

LINES = st.lists(st.lists(st.sampled_from([0, 0, 0, 7, 123]), max_size=12), min_size=1, max_size=6)


def audio(name, **fields):
    return Utterance(name, str(Path("/audio", f"{name}.flac")), **fields)


def converted(folder, form, lines, utterances, piece=5):
    (km := folder / "a.km").write_bytes("".join(" ".join(map(str, line)) + "\n" for line in lines).encode())
    paths = [folder / str(number) for number, _ in enumerate(LABEL_FORMS[form].file_names("train", 200))]
    with mock.patch.object(words, "PIECE", piece), mock.patch.object(named_lines, "PIECE", piece):
        LABEL_FORMS[form].write(km, utterances, paths)
    return [path.read_bytes().decode() for path in paths]


@given(LINES, st.permutations(["b", "B", "a-1", "a", "é", "話/1"]), st.integers(1, 30))
def test_espnet_is_in_byte_order_with_tokens_by_falling_count(tmp_path, lines, names, piece):
    names = names[: len(lines)]
    labels, tokens = converted(tmp_path, "espnet", lines, [audio(name) for name in names], piece)
    rows = [" ".join([name, *map(str, line)]) + "\n" for name, line in zip(names, lines, strict=True)]
    assert labels == "".join(sorted(rows, key=str.encode))
    counts = Counter(label for line in lines for label in line)
    assert tokens.split() == [
        *map(str, sorted(counts, key=lambda label: (-counts[label], label))),
        "<unk>",
        "<sos/eos>",
    ]


def test_gslm_names_files_by_their_stem_and_parts_by_their_id(tmp_path):
    utterances = [
        audio("s/alpha")._replace(id="key"),
        audio("a b.c"),
        audio("long", end=2.0)._replace(id="long-1"),
        Utterance("s/x", "/audio/s/x.wav.soft.pt"),
    ]
    assert converted(tmp_path, "gslm", [[3, 3, 17], [], [1], [2]], utterances) == [
        "alpha|3 3 17\na b.c|\nlong-1|1\nx|2\n"
    ]


@given(LINES, st.integers(1, 30))
def test_units_are_run_lengths(tmp_path, lines, piece):
    runs = [[(unit, len(list(run))) for unit, run in groupby(line)] for line in lines]
    expected = ["".join(" ".join(str(run[part]) for run in line) + "\n" for line in runs) for part in (0, 1)]
    assert converted(tmp_path, "units", lines, None, piece) == expected


@pytest.mark.parametrize(
    ("form", "names", "message"),
    [
        ("espnet", ["a b"], "'a b' has ' '"),
        ("espnet", ["a\u3000b"], "cannot hold"),
        ("espnet", ["a", "a"], "also that of"),
        ("espnet", [""], "is empty"),
        ("gslm", ["a|b"], r"has '\|'"),
        ("gslm", ["s/a", "t/a"], "'a', is also that of"),
    ],
)
def test_names_that_a_form_cannot_hold(form, names, message):
    with pytest.raises(InputError, match=message):
        LABEL_FORMS[form].check([audio(name) for name in names])


def test_lines_must_match_the_utterances(tmp_path):
    with pytest.raises(InputError, match="2 lines for 1 utterances"):
        converted(tmp_path, "gslm", [[1], [2]], [audio("a")])


def test_splits_share_no_file():
    names = [name for form in LABEL_FORMS.values() for split in ("a", "b") for name in form.file_names(split, 5)]
    assert len(set(names)) == len(names)
    assert "espnet/a/pseudo_labels_km5.txt" in names
    assert [name for name, form in LABEL_FORMS.items() if not form.needs_names] == ["units"]


def test_every_name_that_is_offered_has_one_writer():
    assert sorted(FORM_NAMES) == sorted([*LABEL_FORMS, *tables.TABLE_FORMS])
