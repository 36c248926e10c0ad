"""A codebook for each speaker. Only speakers whose frames or settings changed are fitted."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from kmassets.core.errors import InputError, KmassetsError, SeveralErrors
from kmassets.core.model import Model, Normalisation
from kmassets.formats.codebooks import CODEBOOK_FORMATS, choose_format, read_codebook
from kmassets.formats.codebooks.so_vits import COPIES_WHEN_READ
from kmassets.frontends import is_encoder
from kmassets.stages.codebooks import load_model
from kmassets.stages.fit.batches import SpeakerFit, fit_speakers
from kmassets.stages.fit.model import Fitter
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.job import Job, problem_facts
from kmassets.stages.normalise import Normaliser
from kmassets.stages.sampling import by_speaker
from kmassets.stages.shards.base import Shard, input_files, input_settings, kind_facts
from kmassets.stages.shards.survey import skipped_in
from kmassets.stages.splits import Split
from kmassets.stages.summary import named
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.receipt import Facts, Receipt
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task


class _Loading(Mapping[str, Model]):
    """Speakers' models, each read when it is asked for."""

    def __init__(self, names: list[str], load: Callable[[str], Model]) -> None:
        self._names, self._load = names, load

    def __getitem__(self, name: str) -> Model:
        return self._load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def fit_speakers_to(
    split: Split, request: FitRequest, output: Path, job: Job, *, to: str | None = None, apply: Normalisation = "none"
) -> Receipt:
    """``fit_speaker_codebooks`` where there are no statistics yet."""
    form = choose_format(output, to)
    form.check(output, per_speaker=True, normalised=apply != "none")
    if form.name == "so-vits-svc" and split.is_audio and not is_encoder(split.shards([0])[0].kind):
        cause = "holds audio and no features, and so-vits-svc can use only clusters of its own encoder's frames"
        raise InputError(split.source, cause, "Run its preprocess_hubert_f0.py, and then give dataset/44k")
    normaliser = Normaliser.measured(apply, split, output.parent / PRIVATE / "cmvn" / output.name, job)
    return fit_speaker_codebooks(split, request, output, job, to=to, normaliser=normaliser)


def fit_speaker_codebooks(
    split: Split,
    request: FitRequest,
    output: Path,
    job: Job,
    *,
    to: str | None = None,
    normaliser: Normaliser = Normaliser(),  # noqa: B008
) -> Receipt:
    """Write one file of all speakers. Each finished speaker is stored at once, so a failure loses none."""
    form = choose_format(output, to)
    form.check(output, per_speaker=True, normalised=normaliser.apply != "none")
    finished = output.parent / PRIVATE / "checkpoints" / output.name

    def write(draft: Draft) -> Facts:
        split.require_speakers()
        shards = split.surveyed(job)
        groups = by_speaker(shards)
        speakers = {name: groups[name] for name in sorted(filter(None, groups))}
        keys = {
            name: digest_of([request.facts(), kind_facts(own[0].kind), normaliser.key(name), _keys(own)])
            for name, own in speakers.items()
        }
        before = _earlier(task.last)
        kept = {name for name in speakers if before.get(name, {}).get("key") == keys[name]}
        if kept and form.name == "so-vits-svc":
            job.compute.require(COPIES_WHEN_READ * output.stat().st_size, f"Keeping the speakers of {output.name}")
        paths = {name: finished / f"{keys[name]}.npz" for name in speakers}
        waiting = {name: own for name, own in speakers.items() if name not in kept and not paths[name].exists()}
        fitter, failures = Fitter(job, draft.scratch, normaliser), []
        for name, fit in fit_speakers(waiting, request, fitter, finished):
            if isinstance(fit, KmassetsError):
                failures.append(fit)
            elif fit:
                with replacing(paths[name]) as temporary:
                    CODEBOOK_FORMATS["npz"].write(temporary, _model(fit, request, fitter, speakers[name][0]))
        SeveralErrors.raise_any(failures)
        names = [name for name in speakers if name in kept or paths[name].exists()]
        if not names:
            raise split.no_frames()
        if gone := sorted(before.keys() - speakers.keys()):
            job.reporter.note(f"No longer in the input, and so left out of {output.name}: {named(gone)}.")
        facts = {name: before[name] for name in kept}
        old_models = read_codebook(output) if kept else {}  # Only now, since a .pt is read whole.
        assert not isinstance(old_models, Model)  # noqa: S101

        def load(name: str) -> Model:
            model = old_models[name] if name in kept else load_model(paths[name])
            counts = {key: model.fit.get(key) for key in ("frames", "sampled_frames", "skipped")}
            facts.setdefault(name, {"key": keys[name], "codebook": model.id, "k": len(model.centroids)} | counts)
            return model

        form.write(draft.path(output.name), _Loading(names, load))
        return kind_facts(shards[0].kind) | {
            "speakers": facts,
            "fitted": [name for name in names if name in waiting],
            "without_frames": sorted(set(speakers) - set(names)),
            "without_speaker": sum(shard.size for shard in groups.get(None, [])),
            "skipped": [*problem_facts(skipped_in(shards)), *(p for f in facts.values() for p in f["skipped"] or [])],
        }

    applied = digest_of([normaliser.key(name) for name in sorted(normaliser.speakers or [""])])
    chosen = {"format": form.name, "apply": normaliser.apply, "statistics": applied}
    settings = request.facts() | input_settings(split.shards()) | chosen
    task = Task(output.parent, output.name, settings, input_files(split.shards()), hash_limit=job.hash_limit())
    receipt = job.ensure(task, write)
    job.tolerate(split.unlisted)
    if not job.only_check:
        shutil.rmtree(finished, ignore_errors=True)
    return receipt


def _keys(shards: list[Shard]) -> list[str]:
    return [key for shard in shards for key in shard.keys()]  # noqa: SIM118


def _earlier(last: Receipt | None) -> Facts:
    """What the last run knew of each speaker, if its file is as it left it."""
    speakers: Facts = last.facts["speakers"] if last and "speakers" in last.facts and not last.damage() else {}
    return speakers


def _model(fit: SpeakerFit, request: FitRequest, fitter: Fitter, shard: Shard) -> Model:
    """A speaker gets only as many clusters as it can fill."""
    result = fit.result._replace(centroids=np.delete(fit.result.centroids, fit.result.unused, axis=0))
    model = fitter.model(result, request, shard.kind, fit.frames)
    return replace(model, fit={**model.fit, "skipped": fit.skipped})
