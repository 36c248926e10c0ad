"""The report of some label files, outside a project."""

from collections.abc import Sequence
from pathlib import Path

from kmassets.analysis.checks import NOT_CHECKED, Balance, Checked, Timing, judge_balance, judge_rate, timed_exactly
from kmassets.analysis.evaluate.comparison import watched
from kmassets.analysis.evaluate.inertia import require_codebook_of
from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.analysis.report.findings import findings
from kmassets.analysis.report.page import ShownSplit, write_report
from kmassets.analysis.report.result import REVISION, Report, ReportFacts
from kmassets.core.errors import InputError, Problem
from kmassets.corpus.columns import identity_of
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import line_lengths, of_stream, read_km
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.work import Work, work_of
from kmassets.store.receipt import Receipt
from kmassets.store.settings import Settings
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task


def labels_report(
    splits: Sequence[LabelFile], codebooks: Codebooks, output: Path, rate: float | None = None
) -> Work[Report]:
    """Plan the page of one file of each split. It also shows the codebook's other streams that lie beside them."""
    if output.suffix.lower() not in {".html", ".htm"}:
        raise InputError(output, "is not the name of a page", "Give one that ends in .html")
    first, codebook = splits[0], codebooks.example
    beside = [name for name in codebooks.streams if all(own.sibling(name).path.is_file() for own in splits)]
    require_codebook_of(first, codebooks)
    # The page opens at the first stream.
    ks = {name: codebooks.streams.get(name, codebooks.k) for name in (first.stream, *beside)}
    files = [split.sibling(name) for split in splits for name in ks]
    for file in files:
        require_codebook_of(file, codebooks)
        rate = file.rate(codebook.kind.rate, rate)

    def write(draft: Draft, executor: Executor) -> ReportFacts:
        shown = []
        for own in splits:
            found = {
                name: findings(own.sibling(name).path, own.reference, k, own.given_manifest, rate)
                for name, k in ks.items()
            }
            if len({(each["figures"]["utterances"], each["figures"]["frames"]) for each in found.values()}) > 1:
                raise InputError(own.path, "is not as long as the other streams beside it", "Label the split again")
            shown.append(ShownSplit(own.split, own, found, _skipped(own)))
        checked, path = _checks(shown, files, codebooks), draft.path(output.name)
        return write_report(path, codebook, shown, checked, executor.compute.threads, statistics=codebook.moments)

    def recheck(receipt: Receipt[ReportFacts]) -> str | None:
        return receipt.facts.now_audible(first)

    inputs, settings = watched(first.reference)
    inputs += [str(path) for file in files for path in (file.path, file.manifest, file.tokens) if path]
    inputs.append(str(codebooks.path))
    names = [(own.split, identity_of(own.utterances or (), None), _skipped(own), own.obstacles) for own in splits]
    made_by = [(own.stream, own.codebook) for own in files]
    settings |= Settings.of(rate=rate, utterances=digest_of(names), labels=digest_of(made_by))
    task = Task(
        output.parent,
        output.name,
        ReportFacts,
        "a report",
        settings,
        inputs.copy,
        outputs=[output.name],
        revision=REVISION,
        recheck=recheck,
    )
    return work_of(task, write, Report.of, on_device=False)


def _skipped(file: LabelFile) -> list[Problem]:
    return [problem for rank in file.ranks for problem in rank.record.skipped]


def _checks(splits: Sequence[ShownSplit], files: Sequence[LabelFile], codebooks: Codebooks) -> list[Checked]:
    """Those of a project's checks that need no features, under the same names."""
    first = splits[0]
    balance = [Balance(of_stream(first.name, name), *found["balance"]) for name, found in first.streams.items()]
    origin = f"By their receipts, all labels are those of codebook {codebooks.id}."
    if unknown := [file.path.name for file in files if file.codebook is None]:
        origin = f"{NOT_CHECKED}: nothing records that this codebook made {', '.join(unknown)}."
    verdicts = {
        "label_rate": judge_rate(list(map(_timing, splits))),
        "current_codebook": ([], origin),
        "cluster_balance": judge_balance(balance),
    }
    return [
        Checked.of(name, " ".join(faults) or otherwise, passed=not faults, is_error=name != "cluster_balance")
        for name, (faults, otherwise) in verdicts.items()
    ]


def _timing(split: ShownSplit) -> Timing:
    file, figures = split.labels, split.streams[split.labels.stream]["figures"]
    rate, timed = figures.get("rate"), []
    if rate and file.utterances and file.names_audio:
        lengths = line_lengths(read_km(file.path))
        timed = [own for own in timed_exactly(file.utterances, lengths, rate) if own.sample_rate]
    return Timing(split.name, figures["utterances"], rate, timed)
