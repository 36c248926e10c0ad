"""The asset graph. Each asset calls one stage of the project, whose receipts decide what there is to do."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import dagster as dg
from pydantic import Field

from kmassets.core.corpus import shard_name
from kmassets.core.errors import InputError, KmassetsError, SeveralErrors
from kmassets.orchestration import plots
from kmassets.orchestration.io_managers import CodebookHandle, ShardHandle
from kmassets.orchestration.metadata import Metadata, of_codebook, of_figures, of_receipt
from kmassets.orchestration.wiring import Wiring
from kmassets.stages import summary
from kmassets.stages.job import OutOfDateError
from kmassets.stages.project.label_scan import scan_labels
from kmassets.stages.report.project import project_report, reference_figures
from kmassets.store.receipt import Receipt

_LABEL_FACTS = "lines", "frames", "reused_frames", "blank_lines", "rate"


class CodebookConfig(dg.Config):
    """Setting k, effort or seed writes a candidate beside the project's codebook, and replaces nothing."""

    k: int | None = Field(None, description="The candidate's number of clusters.")
    effort: str | None = Field(None, description="The candidate's effort: quick, standard or thorough.")
    seed: int | None = Field(None, description="The candidate's seed.")
    fresh: bool = Field(default=False, description="Replace the project's codebook by a fit from scratch.")


def _each_split(
    wiring: Wiring, context: dg.AssetExecutionContext, stage: Callable[[str, list[int]], list[Receipt]], *facts: str
) -> dict[str, Receipt]:
    """Do the step's ranks. One split's failure does not stop the others."""
    receipts, failures = dict[str, Receipt](), []
    for split, ranks in wiring.ranks(context).items():
        try:
            keys = [shard_name(split, rank, wiring.project.nshards[split]) for rank in ranks]
            receipts |= dict(zip(keys, stage(split, ranks), strict=True))
        except KmassetsError as error:
            failures.append(error)
    SeveralErrors.raise_any(failures)
    for key, receipt in receipts.items():
        context.add_asset_metadata(of_receipt(receipt, *facts), partition_key=key)
    return receipts


def feature_assets(wiring: Wiring) -> list[dg.AssetsDefinition]:
    """From the inputs to their statistics."""

    @wiring.asset("features")
    def utterances(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        """What each split lists: recordings, or the utterances of stored features."""
        with wiring.step(context) as (project, _):
            project.require_writable()
            shown: Metadata = {}
            for name in project.nshards:
                split = project.input(name)
                listed = [utterance for shard in split.shards() for utterance in shard.utterances or ()]
                shown |= {
                    f"{name}/path": dg.MetadataValue.path(split.source),
                    f"{name}/named_utterances": len(listed),
                    f"{name}/speakers": len({utterance.speaker for utterance in listed} - {None}),
                    f"{name}/unusable": len(split.unlisted),
                }
        return dg.MaterializeResult(metadata=shown)

    @wiring.asset("features", deps=["utterances"], ranks=True, io="npy_io")
    def feature_shards(context: dg.AssetExecutionContext) -> dict[str, Receipt]:
        """One rank's frames, as fairseq's .npy and .len. Stored features are checked and left where they lie."""
        with wiring.step(context, ranks=True) as (project, job):
            stage = lambda split, ranks: project.features(job, split, ranks)  # noqa: E731
            return _each_split(wiring, context, stage, "frames", "reused_frames", "dim")

    @wiring.asset("statistics", ins=["feature_shards"])
    def cmvn_stats(
        context: dg.AssetExecutionContext, feature_shards: dict[str, ShardHandle]
    ) -> dg.MaterializeResult[None]:
        """Mean and variance of each column over the train split, and of each speaker in every split."""
        with wiring.step(context) as (project, job):
            for split in project.nshards if wiring.is_job_backfill(context) else ():
                project.features(job, split)
            project.finish_features(job, "train")
            train = project.statistics(job)
            for split in dict.fromkeys(handle.split for handle in feature_shards.values() if handle.split != "train"):
                try:
                    project.finish_features(job, split)
                    project.speaker_statistics(job, split)
                except OutOfDateError as error:
                    context.log.warning("Left out %s: %s", split, error)
        shown = of_receipt(train, "frames", "utterances", "speakers", "sampled")
        return dg.MaterializeResult(metadata=shown | {"columns": plots.columns(train.facts)})

    return [utterances, feature_shards, cmvn_stats]


def global_assets(wiring: Wiring) -> list[dg.AssetsDefinition]:
    """The codebook of all speakers, and its labels."""

    @wiring.asset("codebooks", deps=["cmvn_stats"], io="joblib_io")
    def global_codebook(
        context: dg.AssetExecutionContext, config: CodebookConfig
    ) -> Iterator[dg.Output[Receipt] | dg.AssetObservation]:
        """The k centroids that label every split. New train data replaces them only if that is clearly better.

        To try a candidate beside them, add `k`, `effort` or `seed` to its config in the launchpad.
        """
        changes = config.model_dump(exclude={"fresh"}, exclude_none=True)
        with wiring.step(context) as (project, job):
            if changes and config.fresh:
                raise InputError("fresh", "it replaces the codebook, and a candidate does not", "Ask for one of them")
            if changes:
                receipt = project.reclustering(job).candidate(project.request(**changes))
            else:
                receipt = project.choose_codebook(job, fresh=config.fresh)
        context.log.info(" ".join(summary.choice(receipt.facts)))
        shown = of_codebook(receipt)
        if changes:
            yield dg.AssetObservation(context.asset_key, metadata={f"candidate/{k}": v for k, v in shown.items()})
        else:
            yield dg.Output(receipt, metadata=shown)

    @wiring.asset("labels", ins=["global_codebook"], deps=["feature_shards"], ranks=True)
    def labels(context: dg.AssetExecutionContext, global_codebook: CodebookHandle) -> None:
        """One rank's .km: a line for each utterance, with the nearest centroid of each frame."""
        with wiring.step(context, ranks=True) as (project, job):
            codebook = global_codebook.open()
            _each_split(wiring, context, lambda s, ranks: project.labels(job, codebook, s, ranks), *_LABEL_FACTS)

    @wiring.asset("labels", ins=["global_codebook"], deps=["labels"])
    def merged_labels(
        context: dg.AssetExecutionContext, global_codebook: CodebookHandle
    ) -> dg.MaterializeResult[None]:
        """What fairseq trains on: each split's .km with its .tsv, and the dictionary. Each set is also kept."""
        with wiring.step(context) as (project, job):
            codebook = global_codebook.open()
            for split in project.nshards if wiring.is_job_backfill(context) else ():
                project.labels(job, codebook, split)
            merged = project.merge(job, codebook)
            label_set = project.publish_labels(job, codebook, merged)
            sizes, figures = scan_labels(project, job, "train")["sizes"], {}
            with suppress(InputError):  # A reference that does not fit fails the report, and holds up no labels.
                figures = of_figures(reference_figures(project, job))
        context.log.info("Train on this copy of the labels, which will never change: %s", label_set.folder)
        shown: Metadata = {"label_set": dg.MetadataValue.path(label_set.folder), "codebook": codebook.id}
        shown["cluster_sizes"] = plots.cluster_sizes(sizes, codebook.k)
        for split, receipt in merged.items():
            shown |= {f"{split}/{name}": value for name, value in of_receipt(receipt, *_LABEL_FACTS).items()}
        return dg.MaterializeResult(metadata=shown | figures)

    @wiring.asset("labels", deps=["merged_labels"])
    def report(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        """One offline page of the codebook's figures, charts and clips. A split's reference adds PNMI and purities."""
        with wiring.step(context) as (project, job):
            shown = of_receipt(project_report(project, job)) | of_figures(reference_figures(project, job))
        return dg.MaterializeResult(metadata=shown)

    return [global_codebook, labels, merged_labels, report]


def speaker_assets(wiring: Wiring) -> list[dg.AssetsDefinition]:
    """Each speaker's codebook, and their labels."""

    @wiring.asset("codebooks", deps=["cmvn_stats"], io="pt_io")
    def speaker_codebooks(context: dg.AssetExecutionContext) -> dg.Output[Receipt]:
        """A codebook for each speaker of the train split. Only speakers whose frames changed are fitted."""
        with wiring.step(context) as (project, job):
            receipt = project.speaker_codebooks(job)
        counts = {
            "speakers": len(receipt.facts["speakers"]),
            "fitted": len(receipt.facts["fitted"]) * bool(receipt.redone),
        }
        return dg.Output(receipt, metadata=of_receipt(receipt, "without_speaker") | counts)

    @wiring.asset("labels", ins=["speaker_codebooks"], deps=["feature_shards"], ranks=True)
    def speaker_labels(context: dg.AssetExecutionContext, speaker_codebooks: CodebookHandle) -> None:
        """One rank's utterances, each labelled by its speaker's codebook. The last rank to finish merges them."""
        with wiring.step(context, ranks=True) as (project, job):
            codebook = speaker_codebooks.open()
            stage = lambda split, ranks: project.labels(job, codebook, split, ranks)  # noqa: E731
            _each_split(wiring, context, stage, *_LABEL_FACTS, "without_codebook")
            for split in wiring.ranks(context):
                with suppress(OutOfDateError):
                    project.merge_split(job, codebook, split)

    return [speaker_codebooks, speaker_labels]
