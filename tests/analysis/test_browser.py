"""The pages in a real browser. Nothing here depends on how fast the machine is."""

import io
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.analysis.conftest import HOSTILE, REPORT, pitch, save_lines
from tests.analysis.test_report import data_of
from tests.analysis.test_sweep import blobs, store

pytestmark = pytest.mark.slow
PHONE = {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a page, which must ask for nothing else and report no trouble."""
    pages, trouble, requests = [], [], []

    def opened(name="report.html", **options):
        pages.append(page := browser.new_page(offline=True, **options))
        page.set_default_timeout(300_000)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda what: trouble.append(what))  # noqa: PLW0108  Playwright sets attributes on a handler.
        page.goto(Path(name).absolute().as_uri())
        return page

    yield opened
    for page in pages:
        page.close()
    assert len([url for url in requests if not url.startswith(("blob:", "data:"))]) == len(pages)
    assert not trouble


def rows(page, name="units"):
    """Each cell's parts, with a space between them."""
    cells = "row => [...row.cells].map(cell => [...cell.childNodes].map(part => part.textContent).join(' '))"
    return page.locator(f"#{name}-list tbody tr").evaluate_all(f"rows => rows.map({cells})")


def heard(page, button):
    page.evaluate("() => { const make = URL.createObjectURL; URL.createObjectURL = (b) => make((window.heard = b)) }")
    button.click()
    page.wait_for_function("() => player.readyState > 0")
    content = bytes(page.evaluate("async () => [...new Uint8Array(await heard.arrayBuffer())]"))
    samples, rate = soundfile.read(io.BytesIO(content))
    assert page.evaluate("() => player.duration") == pytest.approx(len(samples) / rate, abs=0.01)
    return samples, rate


def sticks_out(page):
    """What cannot be seen without scrolling sideways, apart from the tables and the strip that say so."""
    return page.evaluate(
        """() => [...document.body.querySelectorAll("*")]
            .filter(part => part.getBoundingClientRect().right > innerWidth && !part.closest(".pinned, #strip"))
            .map(part => part.outerHTML.slice(0, 80))"""
    )


def test_a_quiet_clip_plays_loud_and_names_stay_text(tones, visit):
    samples, rate = soundfile.read(f"{HOSTILE[0]}/a.wav")
    soundfile.write(f"{HOSTILE[0]}/a.wav", samples / 50, rate)
    tones()
    page = visit()
    assert sorted(name for name, _ in rows(page, "speakers")) == sorted(HOSTILE)
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 1)
    assert page.locator(".map img").evaluate("image => [image.naturalWidth, image.naturalHeight]") == [5, 4]
    page.locator("[data-phone]", has_text="</script>").click()
    assert [row[:4] for row in rows(page)] == [["0", "60 100%", "30 20%", "</script> 100% of 60 frames"]]
    page.locator("[data-unit='3']").click()
    samples, rate = heard(page, page.get_by_role("button", name="▶ <script>"))
    assert (pitch(samples, rate), np.abs(samples).max()) == pytest.approx((1200, 0.7), rel=0.05)
    assert page.locator("#playing").inner_text().startswith("Unit 3: 200 ms at ")
    assert page.locator("#playing").inner_text().endswith(("s of <script>/a, 36 dB louder", "/a, 37 dB louder"))


def test_a_phone_shows_the_units_that_hold_it_and_back_restores_the_filter(kmassets, visit):
    Path("a.tsv").write_text("/audio\na.wav\t1\nb.wav\t1\n")
    save_lines("a.km", [[0, 0, 0, 1, 1, 1, 1, 2], [2] * 883])
    Path("p.tsv").write_text("a\ts,s,S,S,a1,a1,a2,1\n")
    np.save("m.npy", np.eye(3, dtype=np.float32))
    kmassets(*REPORT, "--reference", "p.tsv")
    page = visit()
    assert rows(page)[0] == ["2", "884 99%", "1 100% of 1 frame"]
    held = {}
    for phone in ("s", "S", "a1", "a2", "1"):
        page.locator("#phones-list td:first-child").get_by_text(phone, exact=True).click()
        held[phone] = [(unit, frames.split()[0]) for unit, frames, *_ in rows(page)]
    assert held == {
        "s": [("0", "2")],
        "S": [("0", "1"), ("1", "1")],
        "a1": [("1", "2")],
        "a2": [("1", "1")],
        "1": [("2", "1")],
    }
    page.get_by_label("Unit or phone").fill("S")
    page.get_by_role("link", name="Settings").click()
    page.locator("[data-unit='2']").first.click()
    page.go_back()
    page.wait_for_function("() => document.querySelector('[data-key=units]').value === 'S'")
    assert [row[0] for row in rows(page)] == ["0", "1"]


def test_every_stream_has_its_own_units_and_charts(kmassets, visit):
    store("feat", "train", blobs(0)[0])
    kmassets("fit", "feat", "-k", "6,3", "--residual", 2, "-o", "m.npz")
    kmassets("label", "feat", "--model", "m.npz", "-o", "out")
    kmassets("report", "out/train.r1.km", "--model", "m.npz")
    page, curves = visit(), set()
    assert len(rows(page)) == 3
    for stream in ("r0", "r1"):
        page.get_by_label("Stream").first.select_option(stream)
        counts = {unit: int(labels.split()[0].replace(",", "")) for unit, labels in rows(page)}
        assert counts == Counter(Path(f"out/train.{stream}.km").read_text().split())
        curves.add(page.locator("polyline:visible").first.get_attribute("points"))
    assert len(curves) == 2


def test_ten_thousand_units_and_two_thousand_speakers_on_a_phone_in_the_dark(kmassets, visit):
    rng, names = np.random.default_rng(0), [f"{'北京' * 15}{number:04}{'话' * 45}" for number in range(2000)]
    soundfile.write("a.wav", rng.uniform(-0.5, 0.5, 8000 * 3), 8000)
    for number, name in enumerate(names):
        Path(name).mkdir()
        os.link("a.wav", f"{name}/{number}.wav")
    listed = "".join(f"{name}/{number}.wav\n" for number, name in enumerate(names))
    Path("a.tsv").write_text(f"{Path.cwd()}\n{listed}", encoding="utf-8")
    # Most runs are one frame long, and every unit has one of three frames.
    runs = np.c_[rng.integers(10_000, size=(2000, 135)), np.arange(10_000).reshape(2000, 5).repeat(3, axis=1)]
    save_lines("a.km", runs)
    save_lines("a.phn", rng.integers(500, size=runs.shape))
    np.save("m.npy", np.zeros((10_000, 2), np.float32))
    kmassets(*REPORT, "--rate", 50, "--reference", "a.phn")
    assert 10e6 < Path("report.html").stat().st_size < 20e6
    sound = data_of()["sound"]
    assert len(sound["clips"]) == 10_000
    assert min(stop - start for (_, start, stop), *_ in sound["clips"].values()) == 0.06 * sound["sampleRate"]

    page = visit(viewport=PHONE, color_scheme="dark")
    page.get_by_label("Find a speaker").fill("京1999")
    assert rows(page, "speakers") == [[names[-1], "1"]]
    page.get_by_label("Unit or phone").fill("phone 499")
    page.locator("#units-list .clips button").first.click()
    assert page.locator("#playing").inner_text().count("话") == 45
    assert sticks_out(page) == []
    colours = page.evaluate("() => ['backgroundColor', 'color'].map(key => getComputedStyle(document.body)[key])")
    paper, text = (int(colour[4:].partition(",")[0]) for colour in colours)
    assert text - paper > 150


def test_a_sweep_marks_its_k_and_fits_a_phone(kmassets, visit):
    store(corpus := "语料库" * 25, "train", blobs(0)[0])
    kmassets("sweep", corpus, "-k", "3,30,33", "--effort", "quick")
    page = visit("sweep/sweep.html", viewport=PHONE)
    assert sticks_out(page) == []
    chart = page.locator("svg").first
    assert chart.locator("text.x").all_text_contents() == ["3", "30", "33"]
    ticks = chart.locator("text.x").evaluate_all("all => all.map(text => text.getAttribute('x'))")
    assert ticks == chart.locator("circle").evaluate_all("all => all.map(point => point.getAttribute('cx'))")
    assert corpus in page.inner_text("dl")
