import base64
import json
import re
from collections import Counter
from itertools import groupby
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from kmassets.analysis.report import phones
from kmassets.analysis.report.charts import BOTTOM, LEFT, RIGHT, TOP, line_chart
from kmassets.analysis.report.clips import CLIPS_A_UNIT, Line, candidates, choose_clips
from kmassets.core import pair_counts
from kmassets.core.pair_counts import PairCounts
from tests.analysis.conftest import HOSTILE, REPORT, pitch
from tests.analysis.test_evaluate import textgrid


def data_of(page="report.html"):
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(page).read_text(encoding="utf-8"))[1])


def text_of(page="report.html"):
    return " ".join(Path(page).read_text(encoding="utf-8").partition("<script")[0].split())


def verdicts(page="report.html"):
    return {name: state for state, name in re.findall(r'data-state="(\w+)"><code>(\w+)', text_of(page))}


def test_every_clip_is_the_sound_of_its_unit(tones):
    tones()
    sound = data_of()["sound"]
    pool = np.frombuffer(base64.b64decode(sound["audio"]), np.int8)
    assert sorted(sound["clips"]) == list("01234")
    for unit, clips in sound["clips"].items():
        assert {sound["names"][sound["excerpts"][excerpt][2]][1] for excerpt, _, _ in clips} == set(HOSTILE)
        for excerpt, start, stop in clips:
            samples = pool[sound["excerpts"][excerpt][0] :][start:stop]
            assert pitch(samples, sound["sampleRate"]) == pytest.approx(300 * (int(unit) + 1), abs=3)


def test_the_same_inputs_give_the_same_bytes_and_are_not_redone(tones):
    tones()
    tones("-o", "elsewhere/other.html")
    assert Path("report.html").read_bytes() == Path("elsewhere/other.html").read_bytes()
    assert "label_rate=50" in text_of()
    assert "Up to date" in tones()
    Path("a.phn").write_text(Path("a.phn").read_text().replace("b", "z"))
    assert "Wrote" in tones()


def test_the_verdict_goes_by_the_checks_and_passes_nothing_unchecked(tones):
    said = tones()
    assert verdicts() == {"cluster_balance": "warning", "current_codebook": "unchecked", "label_rate": "passed"}
    assert "Check cluster_balance failed: 1 of 6 units label no frame of a." in said
    assert "Look before you train: 1 of 3 checks" in text_of()
    np.save("m.npy", np.eye(5, dtype=np.float32))
    tones()
    assert "2 of 3 checks passed, and the rest had nothing to judge" in text_of()


@pytest.mark.usefixtures("tones")
def test_a_codebook_of_another_size_than_the_dictionary_is_refused(kmassets):
    Path("dict.km.txt").write_text("".join(f"{unit} 1\n" for unit in range(5)))
    assert "has 6 units, and dict.km.txt lists 5" in kmassets(*REPORT, fails=True)


def test_audio_that_was_away_is_named_and_heard_when_it_is_back(tones):
    for number, speaker in enumerate(HOSTILE):
        Path(speaker).rename(f"away{number}")
    assert "Some audio has no clips" in tones()
    assert not data_of()["sound"]["clips"]
    assert "Audio that could not be read has no clips: 3 of the 3" in text_of()
    assert "Up to date" in tones()
    for number, speaker in enumerate(HOSTILE, 1):
        Path(f"away{number - 1}").rename(speaker)
        assert "Wrote" in tones()
        assert len(data_of()["sound"]["clips"]["0"]) == number
    assert "no clips" not in tones() + text_of()


def test_audio_that_is_not_what_was_labelled_is_not_played(tones):
    soundfile.write(f"{HOSTILE[2]}/a.wav", np.zeros(16_000), 8000)
    assert "lasts 2.00 s, and its labels 1.00 s" in tones()
    assert [speaker for _, speaker in data_of()["sound"]["names"]] == list(HOSTILE[:2])
    assert "Do not train on these labels" in text_of()


@pytest.mark.usefixtures("tones")
def test_a_textgrid_that_is_renamed_is_noticed(kmassets):
    for speaker in HOSTILE[:2]:
        textgrid(Path(speaker, "a.TextGrid"), "AB" * 50)
    arguments = *REPORT, "--rate", 50, "--reference", "."
    kmassets(*arguments)
    Path(HOSTILE[0], "a.TextGrid").rename(Path(HOSTILE[2], "a.TextGrid"))
    assert "Wrote" in kmassets(*arguments)


def test_stored_vectors_get_a_page_without_sound(kmassets):
    np.save("rows.npy", np.random.default_rng(0).normal(size=(5000, 4)))
    kmassets("fit", "rows.npy", "-k", 5, "-o", "m.npz")
    kmassets("label", "rows.npy", "--model", "m.npz", "-o", "out")
    kmassets("report", "out", "--model", "m.npz")
    assert data_of()["streams"][0]["counts"] == np.bincount(np.loadtxt("out/train.km", int)).tolist()
    for text in ("rate is unknown", "There are no clips", "Inertia of each step"):
        assert text in text_of()
    assert verdicts() == {"label_rate": "unchecked", "current_codebook": "passed", "cluster_balance": "passed"}
    assert ".html" in kmassets("report", "out/train.km", "--model", "m.npz", "-o", "m.npz", fails=True)
    for labels in ("out", "out/train.km"):
        assert "--model" in kmassets("report", labels, fails=True)


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 6)), min_size=1, max_size=80), st.integers(9, 40))
def test_phones_and_units_are_those_of_a_count_by_hand(pairs, most_cells):
    table, counted = PairCounts(9, 7, len(pairs)), Counter(pairs)
    table.add(*np.array(pairs, np.int32).T)
    limits = mock.patch.multiple(phones, _MOST_PHONES=2, _MOST_ROWS=2, _MOST_CELLS=most_cells)
    with limits, mock.patch.object(pair_counts, "_CELLS_AT_ONCE", 5):
        found = phones.phone_findings(table, "012345678", np.arange(7))
    assert [unit for unit, *_ in found["best"]] == sorted({unit for _, unit in pairs})
    for unit, frames, place, shared in found["best"]:
        column = [counted[phone, unit] for phone in range(9)]
        assert (frames, shared, column[int(found["phones"][place][0])]) == (sum(column), max(column), max(column))
    for name, frames, spread, units, counts in found["phones"]:
        row = sorted(filter(None, (counted[int(name), unit] for unit in range(7))), reverse=True)
        assert (frames, spread, counts) == (sum(row), len(row), [counted[int(name), unit] for unit in units])
        assert counts == row[: len(counts) if len(counted) > most_cells else None] != []
    assert sum(len(units) for *_, units, _ in found["phones"]) <= most_cells


@given(st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=60), min_size=1, max_size=5), st.floats(0, 20))
def test_clips_are_long_runs_of_their_units_within_the_time_allowed(listed, seconds):
    lines = {2 * number: Line(np.array(line, np.int32), len(line)) for number, line in enumerate(listed)}
    clips, excerpts, context = choose_clips(candidates("", lines, range(6), 50), lines, 50, seconds)
    assert sum(stop - start for _, start, stop in excerpts) <= seconds * 50
    for _, unit, line, start, stop in clips:
        assert set(lines[line].labels[start:stop]) == {unit}
        wanted = max(0, start - context), min(lines[line].frames, stop + context)
        assert any(own.line == line and own.start <= wanted[0] and wanted[1] <= own.stop for own in excerpts)
    assert len(set(clips)) == len(clips)
    assert max(Counter(clip.unit for clip in clips).values(), default=0) <= CLIPS_A_UNIT
    if seconds > 6 * 60 / 50:
        runs = sorted((unit, min(5, len(list(run)))) for line in listed for unit, run in groupby(line) if unit < 6)
        assert {clip.unit: min(5, clip.stop - clip.start) for clip in reversed(clips)} == dict(runs)


@given(st.lists(st.floats(), min_size=1, max_size=9), st.booleans())
def test_any_values_are_drawn_inside_the_chart(values, log):
    points = list(enumerate(values, 1))
    chart = line_chart("title", "x", {"line": points}, x_ticks=[x for x, _ in points] * log, log_y=log)
    assert chart or not any(1e-9 < value < 1e9 for value in values)
    for x, y, _ in chart.lines["line"] if chart else ():
        assert LEFT <= x <= RIGHT
        assert TOP <= y <= BOTTOM


def test_clips_of_segments_come_from_their_place_in_the_recording(kmassets):
    units = np.random.default_rng(0).permutation(np.arange(4).repeat(3))
    soundfile.write(
        "r.mp3", 0.5 * np.sin(2 * np.pi * 500 * (units.repeat(8000) + 1) * np.arange(96_000) / 16_000), 16_000
    )
    Path("data").mkdir()
    Path("data/wav.scp").write_text(f"r {Path('r.mp3').absolute()}\n")
    Path("data/segments").write_text("a r 0.5 3\nb r 3.5 6\n")
    kmassets("features", "data", "-o", "feat")
    frames, truth = np.load("feat/train_0_1.npy"), np.r_[units[1:6], units[7:]]
    middles = frames.reshape(2, -1, frames.shape[1])[:, 25::50].reshape(10, -1)
    np.save("m.npy", np.stack([middles[truth == unit][0] for unit in range(4)]))
    kmassets("label", "data", "--model", "m.npy", "--front-end", "mfcc", "-o", "out")
    kmassets("report", "out", "--model", "m.npy")
    sound = data_of()["sound"]
    pool = np.frombuffer(base64.b64decode(sound["audio"]), np.int8)
    heard = {
        unit: pitch(pool[sound["excerpts"][excerpt][0] :][start:stop], sound["sampleRate"])
        for unit, ((excerpt, start, stop), *_) in sound["clips"].items()
    }
    assert heard == pytest.approx({str(unit): 500 * (unit + 1) for unit in range(4)}, abs=5)
