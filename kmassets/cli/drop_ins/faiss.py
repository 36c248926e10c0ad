"""faiss's ``distributed_kmeans.py``."""

from pathlib import Path
from typing import Any

import click

from kmassets.cli.drop_ins.script import Script, chosen_device, passed, report_unused
from kmassets.cli.options import PATH, a_machine
from kmassets.cli.terminal import say

_RAY = "To use several machines, start Ray on them and run one command with --indata and --ray-address"
_SEE_RAY = "Replaced by --ray-address."


@click.command("distributed_kmeans", cls=Script)
@click.option("--k", type=int, help="The number of centroids.")
@click.option("--seed", type=int, default=1234, show_default=True)
@click.option("--niter", type=int, help="Exactly this many Lloyd passes, instead of our quicker schedule.")
@click.option("--gpu", type=click.IntRange(-2), help="-2 for none, -1 for all, or a number. By default, any at hand.")
@click.option("--indata", type=PATH, help="A .fvecs, .bvecs or .npy.")
@click.option("--i0", type=click.IntRange(0), default=0, help="The first vector to keep.")
@click.option("--i1", type=click.IntRange(-1), default=-1, help="The one after the last; -1 for the end.")
@click.option("--out", help="The .npy of the centroids.")
@click.option("--store_each_iteration", is_flag=True, help="Keep a checkpoint after every step.")
@click.option("--server", is_flag=True, help=_SEE_RAY)
@click.option("--port", type=int, help=_SEE_RAY)
@click.option("--when_ready", help=_SEE_RAY)
@click.option("--ipv4", is_flag=True, help=_SEE_RAY)
@click.option("--client", is_flag=True, help=_SEE_RAY)
@click.option("--servers", help=_SEE_RAY)
@click.option("--test", hidden=True)
@a_machine
def distributed_kmeans(
    k: int | None,
    seed: int,
    niter: int | None,
    gpu: int | None,
    indata: Path | None,
    i0: int,
    i1: int,
    out: str | None,
    test: str | None,
    *,
    store_each_iteration: bool,
    **given: Any,
) -> None:
    """Fit centroids to a file of vectors (faiss)."""
    from kmassets.api import drop_ins
    from kmassets.core.kmeans.plan import FitSettings
    from kmassets.stages.fit.request import FitRequest

    network = {name: given.pop(name) for name in ("server", "port", "when_ready", "ipv4", "client", "servers")}
    if network["server"] or network["client"]:
        raise click.ClickException(f"There is no --server or --client. {_RAY}.")
    if test:
        raise click.UsageError("--test runs faiss's own tests, which are not here.")
    if k is None or indata is None or not out:
        raise click.UsageError("Give --indata, --k and --out.")
    report_unused((f"--{name}" for name in passed(network)), _RAY)
    output = Path(out if out.endswith(".npy") else f"{out}.npy")  # As numpy.save names it.
    device = None if gpu is None else {-2: "cpu", -1: "cuda"}.get(gpu, f"cuda:{gpu}")
    given |= {"device": chosen_device(given["device"], device), "rows": (i0, None if i1 == -1 else i1)}
    request = FitRequest(FitSettings(k, seed=seed, passes=niter))
    fitted = drop_ins.distributed_kmeans(indata, request, output, keep_every_step=store_each_iteration, **given)
    say(fitted.describe_steps(), fitted.summary())
