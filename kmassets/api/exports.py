"""The calls behind the ``convert`` and ``index`` commands, which write files for other tools."""

from pathlib import Path
from typing import NoReturn, Unpack

from kmassets.api.options import MachineOptions, Options, announced, corpus_of, executing, front_end_of
from kmassets.core.errors import InputError
from kmassets.core.kmeans.plan import Effort
from kmassets.corpus.corpus import Corpus
from kmassets.execution.executor import Executor
from kmassets.interop import convert as conversion
from kmassets.interop.export import Export
from kmassets.store.remote import fetched, publishing_file


def stored_corpus(source: Path, options: Options, remedy: str, executor: Executor) -> Corpus:
    """List an input for which MFCC, the usual default for audio, would be a mistake."""

    def refuse() -> NoReturn:
        raise InputError(source, "holds audio and no features", remedy)

    return corpus_of(source, options, front_end_of(options) if options.get("front_end") else refuse, executor)


def convert(
    source: Path, output: Path, *, to: str | None = None, speaker: str | None = None, **options: Unpack[MachineOptions]
) -> Export:
    """Write a codebook, or CMVN statistics, in another format."""
    with executing(options) as executor, publishing_file(output, executor.overwrite) as path:
        return conversion.convert(fetched(source), path, to=to, speaker=speaker).run(executor)


def index(
    source: Path,
    output: Path,
    *,
    config: Path | None = None,
    effort: Effort = "standard",
    seed: int = 0,
    **options: Unpack[Options],
) -> Export:
    """Build the retrieval index of RVC or, given its ``config``, of so-vits-svc."""
    from kmassets.interop.retrieval import build_index

    remedy = "Extract the features with your tool first, or name its encoder with --front-end"
    with executing(options) as executor:
        work = build_index(
            stored_corpus(source, options, remedy, executor), output, config=config, effort=effort, seed=seed
        )
        return announced(work.run(executor), options)
