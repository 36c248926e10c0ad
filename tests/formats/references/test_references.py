import contextlib
import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats import references
from kmassets.formats.references import MISSING, open_reference, symbols

# Both are laid out as Praat saves them.
SHORT = "\n".join(
    [
        *('File type = "ooTextFile"', 'Object class = "TextGrid"', "", "0", "0.08", "<exists>", "3"),
        *('"IntervalTier"', '"words"', "0", "0.08", "1", "0", "0.08", '"say ""1"" [2]!"'),
        *('"TextTier"', '"bells"', "0", "0.08", "1", "0.01", '"ding"'),
        *('"IntervalTier"', '"phones"', "0", "0.08", "3"),
        *("0", "2e-02", '""', "0.02", "0.044", '"AH0"', "0.06", "0.08", '"ʃ"', ""),
    ]
)
LONG = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = 0.08
tiers? <exists>
size = 1
item []:
    item [1]:
        class = "IntervalTier"
        name = "Ann - phones"
        xmin = 0
        xmax = 0.08 ! 80 ms
        intervals: size = 2
        intervals [1]:
            xmin = 0.02
            xmax = 0.044
            text = "AH1"
        intervals [2]:
            xmin = 0.06
            xmax = 0.08
            text = "ʃ"
"""
FRAMES = ["sil", "sil", "AH", "AH", "sil", "sil", "ʃ", "ʃ"]


def read(path, names=("a",), rate=100):
    utterances = [Utterance(name, str(Path("/audio", f"{name}.wav"))) for name in names]
    with open_reference(path, utterances, np.full(len(names), 50), rate) as reference:
        return [
            None if length == MISSING else [reference.names[phone] for phone in reference.read(line, 0, 50)]
            for line, length in enumerate(reference.lengths)
        ]


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        "b\tT\nc\tS\na\tAH0,AH1,ʃ\n",
        "\ufeffa\tAH0, AH1, ʃ\r\n\r\nb\tT",
        'id\tphones\n"a"\t"AH0,AH1,ʃ"\n\t\nb\tT\t\n',
        'a,"AH0,AH1,ʃ"\n,\nb,T\n',
        "# by\n# on\na;AH0,AH1,ʃ\nb;T\n",
        "a AH0,AH1,ʃ\nb T\n",
        "a AH0 AH1 ʃ\nb T\n",
        "a\xa0\tAH0,\xa0AH1,ʃ\nb\xa0,T\n",
        "a\xa0AH0\xa0AH1 ʃ\nb\u3000T\n",
    ],
)
def test_a_phone_table_goes_by_name_and_drops_stress(tmp_path, content):
    assert read(saved(tmp_path / "phones", content), ["s/a", "s/b", "s/d"]) == [["AH", "AH", "ʃ"], ["T"], None]


@pytest.mark.parametrize("phones", ["a1 a2 ao1 ao2 zh", "2: 3: 9 s S", "AH0 T1 T2", "p1 p2 7"])
def test_digits_that_are_not_stress_stay(tmp_path, phones):
    assert read(saved(tmp_path / "phones.tsv", f"a\t{phones.replace(' ', ',')}\n"), "a") == [phones.split()]
    first, last = phones.split()[:2]
    grid = saved(tmp_path / "a.TextGrid", LONG.replace("AH1", first).replace("ʃ", last))
    assert read(grid)[0][2::4] == [first, last]


def test_a_stray_digit_does_not_keep_the_stress(tmp_path):
    assert read(saved(tmp_path / "a.tsv", "a\tAH0_B,AH1,iy2,<noise1>\n")) == [["AH_B", "AH", "iy", "<noise1>"]]


@pytest.mark.parametrize("content", ["b 7\na 1 1 20\n", "a|1 1 20\nb|7\n", "a\t1,1,20\nb\t7\n"])
def test_named_numbers_are_not_taken_for_stress_or_shifted_by_their_name(tmp_path, content):
    assert read(saved(tmp_path / "units.txt", content), "ab") == [["1", "1", "20"], ["7"]]


@given(st.lists(st.lists(st.sampled_from(["x", "x1", "ʃ", "<sil>", "long" * 9]), max_size=9), min_size=1, max_size=5))
def test_a_parallel_file_keeps_its_symbols(tmp_path, monkeypatch, lines):
    monkeypatch.setattr("kmassets.formats.labels.words.PIECE", 11)
    monkeypatch.setattr(references, "_BYTES_IN_MEMORY", 16)
    path = saved(tmp_path / "a.phn.gz", gzip.compress("".join("\t".join(line) + "\r\n" for line in lines).encode()))
    assert read(path, "abcde"[: len(lines)]) == lines


def test_a_numeric_name_is_not_taken_for_a_label(tmp_path):
    assert read(saved(tmp_path / "units.txt", "001 5 6\n"), ["001"]) == [["5", "6"]]
    assert read(saved(tmp_path / "units.txt", "1 5 6\n"), ["1"]) == [["1", "5", "6"]]


def test_many_symbols_stay_apart_and_sort_by_value(tmp_path):
    numbers = np.random.default_rng(0).permutation(50_000)
    with open_reference(saved(tmp_path / "a.km", " ".join(map(str, numbers))), None, np.ones(1), 100) as reference:
        assert reference.names == list(map(str, range(50_000)))
        np.testing.assert_array_equal(reference.read(0, 0, 50_000), numbers)


def test_too_many_symbols(tmp_path):
    with pytest.raises(InputError, match="different symbols"):
        read(saved(tmp_path / "a.km", " ".join(map(str, range(symbols.MAX_SYMBOLS + 1)))))


@pytest.mark.parametrize("text", [LONG, SHORT], ids=["long", "short"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), *(("\ufeff", f"utf-{e}") for e in (8, "16-be", "16-le"))]
)
def test_textgrids_give_the_phone_at_the_middle_of_each_frame(tmp_path, text, mark, encoding):
    saved(tmp_path / "s/a.TextGrid", (mark + text.replace("\n", "\r\n")).encode(encoding))
    assert read(tmp_path, ["s/chapter/a", "b"]) == [FRAMES, None]
    assert read(tmp_path, rate=50) == [FRAMES[1::2]]


def test_textgrids_of_the_same_name_go_by_their_folder(tmp_path):
    saved(tmp_path / "s/a.TextGrid", LONG)
    saved(tmp_path / "t/a.textgrid", LONG.replace("AH1", "O"))
    assert [line and line[2] for line in read(tmp_path, ["train/t/a", "train/s/a", "train/u/a"])] == ["O", "AH", None]
    with pytest.raises(InputError, match="could be meant"):
        read(tmp_path, ["a"])


def test_an_enormous_duration_stores_only_the_frames_needed(tmp_path):
    assert len(read(saved(tmp_path / "a.TextGrid", LONG.replace("0.08", "9e8")))[0]) == 50


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.tsv", "a\tT\na\tS\n", r"p\.tsv:2: 'a' is listed again"),
        ("p.tsv", "a\tT,,S\n", r"p\.tsv:1: .* no phone"),
        ("p.tsv", "a\tT,S\tnote\n", r"p\.tsv:1: has more than two columns"),
        ("p.tsv", "z\tT\n", "none of the labelled utterances: it begins with 'z'"),
        ("p.tsv", "a\tT\n", "one entry fits both"),
        ("p.km", "1\n2\n3\n", "has 3 lines, but the labels have 2"),
        ("p.km", "1\n", "has 1 lines"),
        ("s/a.TextGrid", LONG.replace("Ann - phones", "words"), r"0 tiers of phones among \['words'\]"),
        ("s/a.TextGrid", SHORT.replace("words", "Bo - phones"), "2 tiers of phones"),
        ("s/a.TextGrid", LONG.replace("0.06", "0.03"), "overlap"),
        ("s/a.TextGrid", LONG.replace("size = 2", "size = 2000000000000"), "that it promises"),
        ("s/a.TextGrid", LONG.replace("size = 2", "size = 1"), "goes on after"),
        ("s/a.TextGrid", LONG.replace("0.044", "0,044"), "'0,044'"),
        ("s/a.TextGrid", "ooBinaryFile", "saved as text"),
    ],
)
def test_refusals(tmp_path, name, content, message):
    path = saved(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        read(tmp_path if "/" in name else path, ["s/a", "t/a"])


@pytest.mark.parametrize(
    ("name", "clean"),
    [("a.TextGrid", LONG), ("a.TextGrid", SHORT), ("a.tsv", "a\tAH0,T\nb\tS\n"), ("a.phn", "AH T 3\n")],
    ids=["long", "short", "table", "parallel"],
)
@settings(max_examples=150)
@given(
    place=st.floats(0, 1),
    removed=st.sampled_from([0, 1, 5, 1000]),
    inserted=st.binary(max_size=3) | st.text('"-.0e9[]!,|\t\n ', max_size=4).map(str.encode),
)
def test_a_damaged_file_gives_frames_or_our_error(tmp_path, name, clean, place, removed, inserted):
    content = clean.encode()
    start = int(place * len(content))
    with contextlib.suppress(InputError):
        (frames,) = read(saved(tmp_path / name, content[:start] + inserted + content[start + removed :]))
        assert all(frames)
