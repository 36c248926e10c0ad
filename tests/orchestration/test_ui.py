"""The real UI, started by `kmassets ui` and driven in Chromium. The tests share one server and build on each other."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

import dagster as dg
import psutil
import pytest

from tests.project.site import Site

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ui")]

RANKS = ["train_0_2", "train_1_2"]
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
    site = Site(tmp_path_factory.mktemp("ui"), splits={"valid": None})  # Each run of a backfill costs a process.
    (site.folder / "dagster.yaml").write_text(INSTANCE)
    return site


@pytest.fixture(scope="module")
def address(chromium, site, tmp_path_factory):  # noqa: ARG001
    scratch = tmp_path_factory.mktemp("server")
    (scratch / "sitecustomize.py").write_text(HURRY)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (scratch / "log").open("w") as log:
        server = psutil.Popen(
            [sys.executable, "-m", "kmassets", "ui", str(site.folder), "--port", str(port)],
            env=os.environ | {"PYTHONPATH": str(scratch)},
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
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(base_url=address, viewport={"width": 1800, "height": 1000})
        page.set_default_timeout(60_000)
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        yield page
        browser.close()


def launch(page, history, path, ranks=None):
    """Backfill the assets of a page, for some ranks or all. Return the runs, when they have all succeeded."""
    earlier, backfills = {run.run_id for run in history.get_runs()}, len(history.get_backfills()) + 1
    page.goto(path)
    page.get_by_role("button", name="Materialize").first.click()
    if ranks:
        page.get_by_text("Select a partition or create one").click()
        for rank in ranks:
            page.get_by_role("menuitem", name=rank).click()
        page.get_by_text("Launch runs to materialize").click()
    else:
        page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name=re.compile("Launch.* backfill")).click()

    def finished():
        done = [each.status.value.startswith("COMPLETED") for each in history.get_backfills()]
        runs = [run for run in history.get_runs() if run.run_id not in earlier]
        return done == [True] * backfills and all(run.is_finished for run in runs) and runs

    runs = until(finished)
    assert all(run.is_success for run in runs)
    return runs


def ranks_of(runs, asset):
    """The first and last rank of each run that made the asset."""
    ends = [f"dagster/asset_partition_range_{end}" for end in ("start", "end")]
    tags = [run.tags for run in runs if dg.AssetKey(asset) in run.asset_selection]
    return sorted([own.get(end, own.get("dagster/partition")) for end in ends] for own in tags)


@pytest.fixture(scope="module")
def everything(page, history):
    return launch(page, history, "/asset-groups")


def test_everything_is_a_run_for_each_rank_and_one_fit(everything, site):
    for asset in ("feature_shards", "labels"):
        assert ranks_of(everything, asset) == [[rank, rank] for rank in RANKS]
    assert len(ranks_of(everything, "global_codebook")) == 1
    site.assert_exact("train")
    assert site.pending() == []


@pytest.mark.usefixtures("everything")
def test_a_backfill_of_a_range_of_ranks(page, history, site):
    for rank in RANKS:
        (site.out / "labels" / f"{rank}.km").unlink()
    assert ranks_of(launch(page, history, "/assets/labels", RANKS), "labels") == [[rank, rank] for rank in RANKS]
    assert site.pending() == []


@pytest.mark.usefixtures("everything")
def test_the_graph_a_plot_and_a_check_are_seen(page):
    page.goto("/asset-groups")
    page.get_by_text("merged_labels").first.wait_for()
    page.goto("/assets/global_codebook")
    page.get_by_text("[Show Markdown]").click()
    plot = page.get_by_role("img", name="Convergence")
    assert plot.evaluate("async image => { await image.decode(); return image.naturalWidth }") == 640
    page.goto("/assets/merged_labels?view=checks")
    page.get_by_text("The units are in use and in balance.").wait_for()
