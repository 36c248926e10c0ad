"""FunASR's ``compute_audio_cmvn.py``."""

from pathlib import Path
from typing import Any

import click

from kmassets.cli.drop_ins.script import Script, report_unused
from kmassets.cli.options import PATH, a_machine
from kmassets.cli.terminal import say


@click.command("compute_audio_cmvn", cls=Script)
@click.argument("overrides", metavar="[++KEY=VALUE]...", nargs=-1)
@click.option("--config-path", "-cp", "--config-dir", "-cd", type=PATH, help="The folder of the YAML.")
@click.option("--config-name", "-cn", metavar="YAML", help="The training YAML, for its frontend and frontend_conf.")
@click.option("--root", type=PATH, help="Where the relative paths of the list start.")
@a_machine
def compute_audio_cmvn(
    overrides: tuple[str, ...], config_path: Path | None, config_name: str | None, **given: Any
) -> None:
    """Write cmvn.json and am.mvn for a training list (FunASR).

    The keys used are train_data_set_list, cmvn_file, scale, seed, frontend and frontend_conf.
    """
    from kmassets.api import drop_ins
    from kmassets.formats.funasr_config import read_cmvn_config

    if config_path and not config_name:
        raise click.UsageError("--config-path needs --config-name.")
    config = read_cmvn_config((config_path or Path()) / config_name if config_name else None, overrides)
    report_unused(config.unused, "The statistics are of the front end's own frames, in utterances of any length")
    given |= {"front_end": "funasr", "options": config.front_end}
    say(drop_ins.compute_audio_cmvn(config.data, config.cmvn_file, config.share, **given).summary())
