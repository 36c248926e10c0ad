"""``kmassets drop-in``: other tools' scripts, as argument parsers over our stages."""

import click

from kmassets.cli.drop_ins.fairseq import dump_km_label, learn_kmeans
from kmassets.cli.drop_ins.faiss import distributed_kmeans
from kmassets.cli.drop_ins.funasr import compute_audio_cmvn
from kmassets.cli.drop_ins.so_vits import train_cluster


class _Scripts(click.Group):
    """Takes a script's name with or without its ``.py``."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return super().get_command(ctx, cmd_name.removesuffix(".py"))


COMMANDS = (
    _Scripts(
        "drop-in",
        [learn_kmeans, dump_km_label, train_cluster, compute_audio_cmvn, distributed_kmeans],
        subcommand_metavar="SCRIPT [ARGS]...",
        help="Run in place of another tool's script, with its arguments and its files.",
    ),
)
