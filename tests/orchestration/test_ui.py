"""The real UI, started by `kmassets ui` and driven in Chromium. The tests share one server and build on each other."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import dagster as dg
import numpy as np
import psutil
import pytest

from benchmarks.toy_project import write_tones
from kmassets import Codebook
from tests import reference
from tests.project.site import Site

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ui")]

RANKS = ["train_0_2", "train_1_2", "valid_0_1"]
PATIENCE = 400
INSTANCE = """
telemetry: {enabled: false}
nux: {enabled: false}
run_queue: {max_concurrent_runs: 2, dequeue_interval_seconds: 1}
"""
# The daemon moves a backfill on twice a minute, and has no setting for that.
HURRY = """
import sys
if "dagster._daemon" in sys.orig_argv:
    import dagster._daemon.controller
    dagster._daemon.controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 1
    import dagster._daemon.sensor
    dagster._daemon.sensor.MIN_INTERVAL_LOOP_TIME = 2
"""
# The project's own definitions, and a user's training.
LOCATION = """
import dagster as dg
from kmassets.orchestration import automation
automation.TICK_SECONDS = 2
from kmassets.ui_definitions import defs as ours

@dg.asset(automation_condition=dg.AutomationCondition.eager(), group_name="speech_project", code_version="1")
def training(merged_labels):
    return dg.MaterializeResult(metadata={"trained_on": merged_labels.path.name})

running = dg.DefaultSensorStatus.RUNNING
eager = dg.AutomationConditionSensorDefinition(
    "eager", target="training", minimum_interval_seconds=2, default_status=running
)
defs = dg.Definitions.merge(ours, dg.Definitions([training], sensors=[eager]))
"""


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.3)
    return found


@pytest.fixture(scope="module")
def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("ui") / "speech", splits={"valid": {"path": "valid", "shards": 1}})
    (site.folder / "workspace.yaml").write_text("load_from: [{python_module: {module_name: theirs, attribute: defs}}]")
    (site.folder / "dagster.yaml").write_text(INSTANCE)
    return site


@pytest.fixture(scope="module")
def address(chromium, site, tmp_path_factory):  # noqa: ARG001
    scratch = tmp_path_factory.mktemp("server")
    (scratch / "sitecustomize.py").write_text(HURRY)
    (scratch / "theirs.py").write_text(LOCATION)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (scratch / "log").open("w") as log:
        server = psutil.Popen(
            [sys.executable, "-m", "kmassets", "ui", str(site.folder), "--port", str(port)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(scratch), str(Path(__file__).parents[2])])},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    try:
        until(lambda: server.poll() is not None or "Serving dagster-webserver" in (scratch / "log").read_text())
        assert server.poll() is None, (scratch / "log").read_text()
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(psutil.NoSuchProcess):
            family = [server, *server.children(recursive=True)]
            server.terminate()
            for process in psutil.wait_procs(family, 5)[1]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.fixture(scope="module")
def history(site, address):  # noqa: ARG001
    with dg.DagsterInstance.from_config(str(site.folder / ".dagster")) as instance:
        yield instance


@pytest.fixture(scope="module")
def page(chromium, address):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        page = browser.new_page(base_url=address, viewport={"width": 2900, "height": 1000})
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def finish(history, start, backfills=0):
    """Start something, and return the project's new runs when they have all ended."""
    earlier, backfills = {run.run_id for run in history.get_runs()}, len(history.get_backfills()) + backfills
    start()

    def finished():
        done = [each.status.value.startswith("COMPLETED") for each in history.get_backfills()]
        runs = [run for run in history.get_runs() if run.run_id not in earlier and not is_training(run)]
        return done == [True] * backfills and all(run.is_finished for run in runs) and runs

    return until(finished)


def is_training(run):
    return run.asset_selection == {dg.AssetKey("training")}


def is_name(word):
    """While a font loads, the page may also show a name cut short, as in ``merge…abels``."""
    return word.islower() and word.isidentifier()


def graph(page):
    """What each asset's box says."""
    page.goto("/asset-groups")
    page.get_by_text("merged_labels").first.wait_for()
    boxes = page.locator("foreignObject > div").filter(has=page.locator("[class*=assetNodeBox]"))
    until(lambda: boxes.count() == 10 and not any("Loading" in text for text in boxes.all_inner_texts()))
    texts = [text.split() for text in boxes.all_inner_texts()]
    return {next(filter(is_name, words)): " ".join(words) for words in texts}


def saying(boxes, word):
    return {name for name, text in boxes.items() if word in text} - {"training"}


def assert_green(page, site):
    boxes = graph(page)
    assert not saying(boxes, "Unsynced") | saying(boxes, "Failed") | saying(boxes, "failed") | saying(boxes, "Never")
    assert saying(boxes, "100% filled") == {"feature_shards", "labels"}
    assert site.pending() == []
    site.assert_exact("train")


def materialize_unsynced(page, history, without=frozenset({"training"})):
    """Return the assets that the page offered."""
    page.goto("/asset-groups")
    page.get_by_role("button", name="Materialize all").locator("xpath=following::button[1]").click()
    page.get_by_role("menuitem", name="Materialize unsynced").click()
    dialog = page.get_by_role("dialog").filter(has_text="Materialize unsynced assets")
    launch = dialog.get_by_role("button", name=re.compile(r"Materialize \d"))
    dialog.get_by_text("merged_labels").last.wait_for(state="attached")
    offered = set(filter(is_name, dialog.inner_text().splitlines()))
    for name in offered & without:
        dialog.get_by_text(name, exact=True).first.locator("xpath=preceding::label[1]").click()
    if has_ranks := "labels" in offered - without:
        launch.click()
        page.get_by_role("button", name="All", exact=True).click()
        launch = page.get_by_role("button", name=re.compile("Launch.* backfill"))
    runs = finish(history, launch.click, backfills=has_ranks)
    assert all(run.is_success for run in runs)
    assert sum(dg.AssetKey("labels") in run.asset_selection for run in runs) == len(RANKS) * has_ranks
    return offered - without


def materialize_rank(page, history, asset, rank):
    page.goto(f"/assets/{asset}")
    page.get_by_role("button", name="Materialize").first.click()
    page.get_by_text("Select a partition or create one").click()
    page.get_by_role("menuitem", name=rank).click()
    page.get_by_text("Launch runs to materialize").click()
    (run,) = finish(history, page.get_by_role("button", name=re.compile("Launch 1 run")).click)
    assert run.is_success


def trainings(history):
    """How many there have been, once the eager sensor has looked at all that has happened."""
    (state,) = (own for own in history.all_instigator_state() if own.instigator_name == "eager")
    now = time.time()

    def settled():
        ticks = history.get_ticks(state.instigator_origin_id, state.selector_id, after=now)
        runs = list(filter(is_training, history.get_runs()))
        return any(tick.end_timestamp for tick in ticks) and all(run.is_finished for run in runs) and [runs]

    (runs,) = until(settled)
    assert all(run.is_success for run in runs)
    return len(runs)


@pytest.fixture(scope="module")
def mended(page, history, site):
    """A backfill with a broken file, and its cure. Returns its runs, and what the pages said meanwhile."""
    (broken := site.folder / "train/c/c-broken.wav").write_bytes(b"no sound")
    page.goto("/asset-groups")
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_role("button", name="All", exact=True).click()
    runs = finish(history, page.get_by_role("button", name=re.compile("Launch.* backfill")).click, backfills=1)
    boxes = graph(page)
    page.goto(f"/runs/{next(run.run_id for run in runs if run.is_failure)}")
    page.get_by_text("c-broken.wav").first.wait_for()
    broken.unlink()
    others = site.times("features/*.npy")
    materialize_rank(page, history, "feature_shards", "train_1_2")
    materialize_unsynced(page, history)
    return runs, boxes, others


def test_a_broken_file_fails_its_rank_which_is_retried_alone(mended, page, site):
    runs, boxes, others = mended
    ranks = {
        run.tags.get("dagster/asset_partition_range_start") or run.tags.get("dagster/partition"): run for run in runs
    }
    assert [ranks[rank].is_success for rank in RANKS] == [True, False, True]
    assert "1 failed" in boxes["feature_shards"].lower()
    assert len(others) == 2
    assert others.items() < site.times("features/*.npy").items()
    assert_green(page, site)


@pytest.mark.usefixtures("mended")
def test_a_run_that_changes_nothing_starts_no_training(page, history, site):
    assert trainings(history) == 1
    os.utime(site.folder / "train/a/a-000.wav")
    until(lambda: saying(graph(page), "Unsynced"))
    assert "merged_labels" in materialize_unsynced(page, history)
    assert trainings(history) == 1
    assert "Unsynced" not in graph(page)["training"]


@pytest.mark.usefixtures("mended")
def test_new_audio_marks_what_will_be_redone_and_trains_once(page, history, site):
    before, models = trainings(history), site.times("models/*.npz")
    write_tones(site.folder / "valid", "a", range(910, 913))
    redone = {"utterances", "cmvn_stats", "merged_labels", "report"}
    assert until(lambda: saying(graph(page), "Unsynced")) == redone
    assert materialize_unsynced(page, history) == redone
    assert site.times("models/*.npz") == models
    assert trainings(history) == before + 1
    assert_green(page, site)
    page.goto("/assets/feature_shards?view=partitions&partition=valid_0_1")
    page.get_by_text("3 utterances added").wait_for()
    page.goto("/assets/training")
    page.get_by_text(max((site.out / "label_sets").glob("[!.]*"), key=os.path.getmtime).name).wait_for()


@pytest.mark.usefixtures("mended")
def test_a_candidate_stands_beside_the_codebook(page, history, site):
    page.goto("/assets/global_codebook")
    page.get_by_role("button", name="Materialize").first.click(modifiers=["Shift"])
    page.locator(".CodeMirror").first.wait_for()
    config = "ops: {global_codebook: {config: {k: 5}}}"
    page.locator(".CodeMirror").first.evaluate("(editor, text) => editor.CodeMirror.setValue(text)", config)
    page.wait_for_timeout(1000)
    (run,) = finish(history, page.get_by_role("dialog").get_by_role("button", name="Materialize").click)
    assert run.is_success
    page.goto("/assets/global_codebook?view=events")
    page.get_by_text("valid, held out").wait_for()
    for name, file in (("current", "codebook.npz"), ("candidate", "candidates/k5_quick_seed0.npz")):
        codebook = Codebook.load(site.out / "models" / file)
        cells = page.get_by_role("cell", name=name, exact=True).locator("xpath=../td").all_inner_texts()
        assert cells[1:3] == [codebook.id, str(len(codebook.centroids))]
        exact = reference.inertia(np.concatenate(site.frames("valid")), codebook.centroids)
        assert float(cells[4].replace(",", "")) == pytest.approx(exact, rel=1e-4)
    page.goto("/assets/global_codebook")
    page.get_by_text("[Show Markdown]").click()
    plot = page.get_by_role("img", name="Convergence")
    assert plot.evaluate("async image => { await image.decode(); return image.naturalWidth }") == 640
    page.goto("/assets/global_codebook?view=checks")
    page.get_by_text("The codebook fits the other splits about as well as train.").wait_for()


@pytest.mark.usefixtures("mended")
def test_another_k_in_steps_shows_nothing_stale_as_green(page, history, site):
    site.set(codebook={"k": 10})
    boxes = until(
        lambda: (boxes := graph(page)) and " 0% filled" in boxes["labels"] and saying(boxes, "Unsynced") and boxes
    )
    assert saying(boxes, "Unsynced") == {"global_codebook", "merged_labels", "report"}
    page.goto("/assets/global_codebook")
    assert finish(history, page.get_by_role("button", name="Materialize").first.click)[0].is_success
    materialize_rank(page, history, "labels", "train_0_2")
    boxes = graph(page)
    assert [path.name for path in site.out.glob("labels/*.km")] == ["train_0_2.km"]
    assert "33% filled" in boxes["labels"]
    assert saying(boxes, "Unsynced") == {"merged_labels", "report"}
    assert materialize_unsynced(page, history, {"training", "labels"}) == {"merged_labels", "report"}
    assert_green(page, site)
