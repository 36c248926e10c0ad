"""A long fit on two Ray nodes of one core each, against the same fit on both cores without Ray."""

import re
import subprocess
import sys

import psutil

from benchmarks.loopback_cluster import loopback_cluster
from benchmarks.report import outcome, table
from benchmarks.workloads import clusters, shard
from kmassets.stages.codebooks import load_codebook

# Times the fit itself, once the cluster is joined and the workers have started.
_TIMED = """
import time, kmassets.stages.fit.fitter as fitter
fit = fitter.Fitter.fit
def timed(self, *arguments, **options):
    start, result = time.perf_counter(), fit(self, *arguments, **options)
    print("fit seconds", time.perf_counter() - start)
    return result
fitter.Fitter.fit = timed
"""


def measure(run):
    source, k = shard(run, "wide_held_out" if run.small else "wide"), clusters(run, 2500)
    for options in ["--effort", "thorough"], ["--passes", "16"]:
        with run.scratch() as folder:
            command = ["fit", str(source), "-k", str(k), *options, "-o"]
            program = [sys.executable, "-c", f"{_TIMED}\nimport kmassets.cli; kmassets.cli.main()"]
            alone = [*program, *command, folder / "local.npz", "--threads", "2"]
            local = _row(subprocess.run(alone, check=True, capture_output=True, text=True).stdout, alone[-3])
            with loopback_cluster() as cluster:
                before = _loopback_bytes()
                ray = _row(cluster.kmassets(*command, folder / "ray.npz", prelude=_TIMED), folder / "ray.npz")
                sent = (_loopback_bytes() - before) / ray["steps"] / 2
            yield {"options": " ".join(options), "local": local, "ray": ray, "bytes_a_step": sent}


def _row(said, path):
    model = load_codebook(path)
    return {
        "shape": model.centroids.shape,
        "seconds": float(re.search(r"fit seconds (\S+)", said)[1]),
        "inertia": model.fit["steps"][-1][1],
        "steps": len(model.fit["steps"]),
        "rows": sum(step[0] for step in model.fit["steps"]),
    }


def _loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def render(rows):
    k, dim = rows[0]["ray"]["shape"]
    return (
        f"{table([_cells(**row) for row in rows])}\n\nThese are fits of wide at k = {k:,}, whose centroids take "
        f"{4 * k * dim / 1e6:.1f} MB. The two cores that compute also copy the bytes.\n\n{_estimate(rows[-1])}"
    )


def _cells(options, local, ray, bytes_a_step):
    ratio = ray["seconds"] / local["seconds"]
    return {
        "Fit": f"`{options}`",
        "Steps": ray["steps"],
        "Two threads": f"{local['seconds']:.1f} s, inertia {local['inertia']:.5g}",
        "Two nodes of a core each": f"{ray['seconds']:.1f} s, inertia {ray['inertia']:.5g}",
        "MB a node and step": f"{bytes_a_step / 1e6:.1f}",
        "Time on Ray": f"{ratio:.2f}x",
        "Target": outcome("1.25x", ratio <= 1.25),
    }


def _estimate(passes):
    local, nodes, cores, frames = passes["local"], 64, 32, 100_000 * 3600 * 50
    computing = frames * 2 * local["seconds"] / local["rows"] / (nodes * cores)
    traffic, stored = nodes * passes["bytes_a_step"], 4 * frames * local["shape"][1]
    return (
        f"**An estimate, not a measurement,** for {nodes} nodes of {cores} such cores and 100,000 hours, which are "
        f"{stored / 1e12:.0f} TB of these frames. Each step moves up to {traffic / 1e9:.1f} GB through the driver: "
        f"{traffic / 1.25e9:.1f} s at 10 Gbit/s. That bounds the efforts, whose 20 to 240 batches do not grow with "
        f"the corpus. A full pass, or labelling, scales with the nodes: each computes for {computing:.0f} s and reads "
        f"for {stored / nodes / 2e9:.0f} s at 2 GB/s, so the disks set the pace."
    )
