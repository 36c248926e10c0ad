"""A long fit on two Ray nodes of one core each, against the same fit on both cores without Ray."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.loopback_cluster import loopback_cluster
from benchmarks.report import table
from benchmarks.workloads import clusters, shard
from kmassets.core.kmeans.plan import FitSettings, plan_fit
from kmassets.stages.codebooks import load_model

# Times the fit itself, once the cluster is joined and the workers have started.
_TIMED = """
import time, kmassets.stages.fit.model as model
fit = model.Fitter.fit
def timed(self, *arguments, **options):
    start, result = time.perf_counter(), fit(self, *arguments, **options)
    print("fit seconds", time.perf_counter() - start)
    return result
model.Fitter.fit = timed
"""


def measure(run):
    source, k = shard(run, "wide_held_out" if run.small else "wide"), clusters(run, 2000)
    with tempfile.TemporaryDirectory() as folder:
        command = ["fit", str(source), "-k", str(k), "--effort", "thorough", "-o"]
        program = [sys.executable, "-c", f"{_TIMED}\nimport kmassets.cli; kmassets.cli.main()"]
        alone = [*program, *command, f"{folder}/local.npz", "--threads", "2"]
        said = {"local": subprocess.run(alone, check=True, capture_output=True, text=True).stdout}
        with loopback_cluster() as cluster:
            before = _loopback_bytes()
            said["ray"] = cluster.kmassets(*command, f"{folder}/ray.npz", prelude=_TIMED)
            sent = _loopback_bytes() - before
        for name, text in said.items():
            model = load_model(Path(folder, f"{name}.npz"))
            yield {
                "where": name,
                "shape": model.centroids.shape,
                "seconds": float(re.search(r"fit seconds (\S+)", text)[1]),
                "inertia": model.fit["steps"][-1][1],
                "steps": len(model.fit["steps"]),
                "rows": sum(step[0] for step in model.fit["steps"]),
                "bytes": sent * (name == "ray"),
            }


def _loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def render(rows):
    local, ray = rows
    ratio, (k, dim) = ray["seconds"] / local["seconds"], ray["shape"]
    cells = [
        {"Where": where, "Seconds": f"{row['seconds']:.1f}", "Steps": row["steps"], "Inertia": f"{row['inertia']:.5g}"}
        for where, row in (("One process, two threads", local), ("Two Ray nodes, a core each", ray))
    ]
    return (
        f"{table(cells)}\n\nThat is a thorough fit of wide at k = {k:,}. Ray takes {ratio:.2f}x the time, against a "
        f"target of 1.25x ({'met' if ratio <= 1.25 else '**missed**'}). Each step moved "
        f"{ray['bytes'] / ray['steps'] / 2 / 1e6:.1f} MB for each node over the network, where the centroids are "
        f"{4 * k * dim / 1e6:.1f} MB.\n\n{_estimate(local, ray)}"
    )


def _estimate(local, ray):
    """The same fit of a corpus far beyond what can be run here."""
    (k, dim), nodes, cores, frames = ray["shape"], 64, 32, 100_000 * 3600 * 50
    steps = plan_fit(FitSettings(k, "thorough"), frames, dim).steps
    core_seconds_a_row = 2 * local["seconds"] / local["rows"]
    computing = sum(step.rows for step in steps) * core_seconds_a_row / (nodes * cores)
    traffic = len(steps) * nodes * ray["bytes"] / ray["steps"] / 2
    stored = 4 * frames * dim
    return (
        f"**An estimate, not a measurement,** for {nodes} nodes of {cores} such cores and 100,000 hours "
        f"({stored / 1e12:.0f} TB of these frames). This fit would compute for {computing:.0f} s, and move "
        f"{traffic / 1e9:.0f} GB through the driver, which takes {traffic / 1.25e9:.0f} s at 10 Gbit/s. The driver's "
        "link is thus the limit of a fit, whose sample does not grow with the corpus. Labelling sends back only text: "
        f"it would compute for {frames * core_seconds_a_row / (nodes * cores) / 60:.0f} minutes, and each node would "
        f"read for {stored / nodes / 2e9 / 60:.0f} minutes at 2 GB/s."
    )
