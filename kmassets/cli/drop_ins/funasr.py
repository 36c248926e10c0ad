"""FunASR's ``compute_audio_cmvn.py``."""

from pathlib import Path

import click

from kmassets.cli.drop_ins.script import Script, report_unused
from kmassets.cli.options import PATH, Machine, a_machine


@click.command("compute_audio_cmvn", cls=Script)
@click.argument("overrides", metavar="[++KEY=VALUE]...", nargs=-1)
@click.option("--config-path", "-cp", "--config-dir", "-cd", type=PATH, help="The folder of the YAML.")
@click.option("--config-name", "-cn", metavar="YAML", help="The training YAML, for its frontend and frontend_conf.")
@click.option("--root", type=PATH, help="Where the relative paths of the list start.")
@a_machine
def compute_audio_cmvn(
    machine: Machine, overrides: tuple[str, ...], config_path: Path | None, config_name: str | None, root: Path | None
) -> None:
    """Write cmvn.json and am.mvn for a training list (FunASR).

    The keys used are train_data_set_list, cmvn_file, scale, seed, frontend and frontend_conf.
    """
    from kmassets.cli.terminal import say
    from kmassets.formats.funasr_config import read_cmvn_config
    from kmassets.frontends import describe
    from kmassets.stages import summary
    from kmassets.stages.cmvn import compute_cmvn
    from kmassets.stages.splits import Source, open_split

    if config_path and not config_name:
        raise click.UsageError("--config-path needs --config-name.")
    config = read_cmvn_config((config_path or Path()) / config_name if config_name else None, overrides)
    report_unused(config.unused, "The statistics are of the front end's own frames, in utterances of any length")
    output = config.cmvn_file
    with machine.job(most_devices=1) as job:
        split = open_split(Source(config.data, front_end=describe("funasr", config.front_end), root=root))
        files = {output.name: "funasr", "am.mvn": "am-mvn"}
        receipt = compute_cmvn(split, output.parent, job, files=files, percent=config.share, name=output.name)
    say(summary.statistics(receipt), summary.skipped([receipt], split.unlisted), summary.files([receipt]))
