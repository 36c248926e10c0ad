import base64
import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from kmassets.analysis.report.charts import BOTTOM, LEFT, RIGHT, TOP, line_chart
from kmassets.analysis.report.clips import CLIPS_A_UNIT, choose_excerpts

HOSTILE = "<script>", "<img src=x onerror=alert(1)>", "张 三"
REPORT = "report", "a.km", "--model", "m.npy"


def data_of(page="report.html"):
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(page).read_text(encoding="utf-8"))[1])


def save_lines(path, lines):
    Path(path).write_text("".join(" ".join(map(str, line)) + "\n" for line in lines), encoding="utf-8")


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples, rate)).argmax()


@pytest.fixture
def tones(kmassets):
    """Someone else's labels at 50 Hz, of 8 kHz audio in which unit u is a tone of 300 (u + 1) Hz."""
    rng = np.random.default_rng(0)
    lines = [rng.permutation(5).repeat(10) for _ in HOSTILE]
    for speaker, line in zip(HOSTILE, lines, strict=True):
        Path(speaker).mkdir()
        hertz = 300 * (line.repeat(160) + 1)
        soundfile.write(f"{speaker}/a.wav", 0.5 * np.sin(2 * np.pi * hertz * np.arange(8000) / 8000), 8000)
    Path("a.tsv").write_text(
        f"{Path.cwd()}\n" + "".join(f"{name}/a.wav\t8000\n" for name in HOSTILE), encoding="utf-8"
    )
    save_lines("a.km", lines)
    save_lines("a.phn", [np.array(["</script>", "b", "c", "c", "3"])[line.repeat(2)] for line in lines])
    np.save("m.npy", np.eye(6, dtype=np.float32))
    return lambda *more: kmassets(*REPORT, "--rate", 50, "--reference", "a.phn", *more)


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser.new_page(offline=True)


@pytest.mark.slow
def test_a_browser_plays_a_clip_offline_and_names_stay_text(tones, page):
    tones()
    requests, trouble, address = [], [], Path("report.html").absolute().as_uri()
    page.on("request", lambda request: requests.append(request.url))
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda what: trouble.append(what))  # noqa: PLW0108  Playwright sets attributes on a handler.
    page.goto(address)
    assert sorted(page.locator(".speaker bdi").all_inner_texts()) == sorted(HOSTILE)
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 1)
    assert page.locator("#map").evaluate("image => [image.naturalWidth, image.naturalHeight]") == [5, 4]
    page.locator("[data-phone]", has_text="</script>").click()
    assert page.locator("#unit-table tbody td").all_inner_texts()[:5] == ["0", "30", "20%", "</script>", "100%"]
    page.locator("[data-unit='3']").click()
    assert page.locator("#unit-table tbody tr").count() == 1
    page.evaluate("() => { const make = URL.createObjectURL; URL.createObjectURL = (b) => make((window.heard = b)) }")
    page.get_by_role("button", name="▶ <script>").click()
    page.wait_for_function("() => player.ended")
    played = page.evaluate("() => player.played.end(0)")
    Path("heard.wav").write_bytes(bytes(page.evaluate("async () => [...new Uint8Array(await heard.arrayBuffer())]")))
    samples, rate = soundfile.read("heard.wav")
    assert 0.3 < played == pytest.approx(len(samples) / rate, abs=0.01)
    assert (pitch(samples, rate), samples.max()) == pytest.approx((1200, 0.5), rel=0.1)
    assert [url for url in requests if not url.startswith(("blob:", "data:"))] == [address]
    assert not trouble


def test_every_clip_is_the_sound_of_its_unit(tones):
    tones()
    sound = data_of()["sound"]
    pool = np.frombuffer(base64.b64decode(sound["audio"]), np.int8)
    assert sorted(sound["clips"]) == list("01234")
    for unit, clips in sound["clips"].items():
        assert {sound["excerpts"][excerpt][3] for excerpt, _, _ in clips} == set(HOSTILE)
        for excerpt, start, stop in clips:
            samples = pool[sound["excerpts"][excerpt][0] :][start:stop]
            assert pitch(samples, sound["sampleRate"]) == pytest.approx(300 * (int(unit) + 1), abs=3)


def test_the_same_inputs_give_the_same_bytes_and_are_not_redone(tones):
    tones()
    tones("-o", "elsewhere/other.html")
    assert Path("report.html").read_bytes() == Path("elsewhere/other.html").read_bytes()
    assert "label_rate=50" in Path("report.html").read_text(encoding="utf-8")
    assert "Up to date" in tones()
    Path("a.phn").write_text(Path("a.phn").read_text().replace("b", "z"))
    assert "Wrote" in tones()


def test_audio_that_is_gone_is_named(tones):
    for speaker in HOSTILE:
        shutil.rmtree(speaker)
    tones()
    assert not data_of()["sound"]["clips"]
    assert "Audio that could not be read" in Path("report.html").read_text(encoding="utf-8")


def test_stored_vectors_get_a_page_without_sound(kmassets):
    np.save("rows.npy", np.random.default_rng(0).normal(size=(300, 4)))
    kmassets("fit", "rows.npy", "-k", 5, "-o", "m.npz")
    kmassets("label", "rows.npy", "--model", "m.npz", "-o", "out")
    kmassets("report", "out/train.km", "--model", "m.npz")
    assert data_of()["counts"] == np.bincount(np.loadtxt("out/train.km", int)).tolist()
    for text in ("rate is unknown", "There are no clips", "Inertia of each step"):
        assert text in Path("report.html").read_text(encoding="utf-8")
    assert ".html" in kmassets("report", "out/train.km", "--model", "m.npz", "-o", "m.npz", fails=True)
    assert "--model" in kmassets("report", "out/train.km", fails=True)


def test_ten_thousand_units_with_long_names_stay_under_20_mb(kmassets):
    rng, folder = np.random.default_rng(0), Path("🙂" * 60)
    folder.mkdir()
    soundfile.write(folder / "a.wav", rng.uniform(-0.5, 0.5, 8000 * 40), 8000)
    for number in range(199):
        os.link(folder / "a.wav", folder / f"{number}.wav")
    Path("a.tsv").write_text(f"{Path.cwd()}\n" + "".join(f"{path}\n" for path in folder.iterdir()), encoding="utf-8")
    save_lines("a.km", rng.integers(10_000, size=(200, 2000)))
    save_lines("a.phn", rng.integers(300, size=(200, 2000)))
    np.save("m.npy", np.zeros((10_000, 2), np.float32))
    kmassets(*REPORT, "--rate", 50, "--reference", "a.phn")
    assert 10e6 < Path("report.html").stat().st_size < 20e6
    assert len(data_of()["sound"]["clips"]) > 9500


@given(st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=60), min_size=1, max_size=5), st.floats(0, 20))
def test_clips_lie_on_their_units_and_within_the_time_allowed(listed, seconds):
    lines = {2 * number: np.array(line, np.int32) for number, line in enumerate(listed)}
    excerpts = choose_excerpts(lines, range(6), 50, seconds)
    assert sum(excerpt.stop - excerpt.start for excerpt in excerpts) <= seconds * 50
    for line, start, stop, clips in excerpts:
        for unit, first, frames in clips:
            assert 0 <= start <= first < first + frames <= stop <= len(lines[line])
            assert set(lines[line][first : first + frames]) == {unit}
    counts = Counter(unit for excerpt in excerpts for unit, _, _ in excerpt.clips)
    assert max(counts.values(), default=0) <= CLIPS_A_UNIT
    if seconds > 6 * 60 / 50:
        assert set(counts) == {unit for line in listed for unit in line} - {6}


@given(st.lists(st.floats(), min_size=1, max_size=9), st.booleans())
def test_any_values_are_drawn_inside_the_chart(values, log):
    chart = line_chart("title", "x", {"line": list(enumerate(values, 1))}, log_x=log, log_y=log)
    assert chart or not any(1e-9 < value < 1e9 for value in values)
    for x, y, _ in chart.lines["line"] if chart else ():
        assert LEFT <= x <= RIGHT
        assert TOP <= y <= BOTTOM
