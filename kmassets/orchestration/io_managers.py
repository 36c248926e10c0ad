"""Hands the project's results to a user's own assets. Stages commit their files themselves, so it stores nothing."""

import uuid

import dagster as dg
from pydantic import PrivateAttr

from kmassets.api.codebook import Codebook
from kmassets.orchestration.resources import reported_failures, run_of
from kmassets.orchestration.wiring import ranks_of
from kmassets.project import graph
from kmassets.stages.codebooks import Codebooks

_VALUES = (
    graph.CORPUS, graph.FEATURES, graph.STATISTICS, graph.CODEBOOK, graph.LABELS, graph.LABEL_SET, graph.REPORT,
    graph.SPEAKER_CODEBOOKS, graph.SPEAKER_LABELS, graph.SPEAKERS_MERGED,
)  # fmt: skip


class ResultIOManager(dg.ConfigurableIOManager):
    """An asset loads as its result, or as one for each split. One that is out of date fails the step that wants it."""

    config: str
    _run_id: str = PrivateAttr("")

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        """Outside a run, each load takes a new look at the project."""
        self._run_id = context.run.run_id if context.run else uuid.uuid4().hex

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        """The files are in place already."""

    def load_input(self, context: dg.InputContext) -> object:
        """Opened from its files."""
        (step,) = (step for step in _VALUES if step.asset == context.asset_key.path[-1])
        with reported_failures():
            run = run_of(self.config, self._run_id)
            if step.scope == "project" or step is graph.STATISTICS:
                result = run.result(step)
                is_single = isinstance(result, Codebooks) and not result.per_speaker
                return (
                    Codebook.of(result.only(), result.path) if is_single and isinstance(result, Codebooks) else result
                )
            ranks = ranks_of(run.project, context.asset_partition_keys) if step.scope == "rank" else None
            return run.results(step, ranks)
