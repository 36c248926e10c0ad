"""A codebook for each speaker. Only speakers whose frames or settings changed are fitted."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from kmassets.core.codebook import Codebook, FrameKind
from kmassets.core.errors import InputError, KmassetsError, SeveralErrors
from kmassets.core.wording import named
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.first_release import released_speaker_key
from kmassets.corpus.sampling import by_speaker
from kmassets.corpus.shards.base import Shard, skipped_in
from kmassets.corpus.shards.listed import ListedShard
from kmassets.corpus.survey import surveyed
from kmassets.corpus.tasks import frame_settings, reading
from kmassets.execution.executor import Executor
from kmassets.formats.codebooks import CodebookFormat, choose_format, read_codebook
from kmassets.formats.codebooks.so_vits import COPIES_WHEN_READ
from kmassets.frontends import is_encoder
from kmassets.stages.codebooks import Codebooks, FitRecord, Speaker, SpeakersFacts, speakers_id
from kmassets.stages.fit.batches import SpeakerFit, fit_speakers
from kmassets.stages.fit.finished_speakers import FinishedSpeakers
from kmassets.stages.fit.fitter import Fitter
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.fit.saved_progress import resumable, unfinished_folder
from kmassets.stages.normalise import Normaliser
from kmassets.stages.work import Work, work_of
from kmassets.store.receipt import VERSION, Receipt
from kmassets.store.settings import Settings
from kmassets.store.stamps import Digests, digest_of
from kmassets.store.task import Draft, Task


class Loading(Mapping[str, Codebook]):
    """Speakers' codebooks, each read when it is asked for."""

    def __init__(self, names: list[str], load: Callable[[str], Codebook]) -> None:
        self._names, self._load = names, load

    def __getitem__(self, name: str) -> Codebook:
        return self._load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[type[dict[str, Codebook]], tuple[dict[str, Codebook]]]:
        return dict, (dict(self),)  # Another machine may not see the file.


def speakers_format(corpus: Corpus, k: int, output: Path, to: str | None, *, normalised: bool) -> CodebookFormat:
    """The output's format, if it can hold the codebooks of these speakers."""
    form = choose_format(output, to)
    form.check(output, per_speaker=True, normalised=normalised, k=k, kind=corpus.kind)
    if form.name == "so-vits-svc" and corpus.is_audio and not is_encoder(corpus.kind):
        cause = "holds audio and no features, and so-vits-svc can use only clusters of its own encoder's frames"
        raise InputError(corpus.source, cause, "Run its preprocess_hubert_f0.py, and then give dataset/44k")
    return form


def require_one_stream(request: FitRequest, kind: FrameKind) -> None:
    """Refuse several layers or residual steps."""
    if len(streams := request.of_streams(kind)) > 1:
        cause = f"each has one stream, and this fit has {', '.join(streams)}"
        raise InputError("speakers' codebooks", cause, "Fit them to one layer, and without residual steps")


def fit_speaker_codebooks(
    corpus: Corpus, request: FitRequest, output: Path, normaliser: Normaliser, *, to: str | None = None
) -> Work[Codebooks]:
    """The work of fitting every speaker into one file. Finished speakers are kept, so a failure loses none."""
    require_one_stream(request, corpus.kind)
    form = speakers_format(corpus, request.settings.k, output, to, normalised=normaliser.apply != "none")
    fits = _SpeakerFits(corpus, request, normaliser, output, form)
    applied = digest_of([normaliser.key(name) for name in sorted(normaliser.speakers or [""])])
    settings = request.as_settings() | Settings.of(**form.settings, apply=normaliser.apply, statistics=applied)
    own = Task(output.parent, output.name, SpeakersFacts, "speakers' codebooks", settings)
    task = reading(replace(own, refresh=fits.refreshed, keep_as=_earlier_id), corpus)
    write = partial(fits.write, task)
    return resumable(work_of(task, write, lambda receipt: Codebooks.written(receipt, corpus), on_device=True))


def _earlier_id(earlier: Receipt[SpeakersFacts], new: SpeakersFacts) -> str | None:
    """The id of the file that is being replaced, unless the new one has all of its codebooks."""
    return None if earlier.facts.outline.items() <= new.outline.items() else speakers_id(earlier.facts.outline)


@dataclass(frozen=True)
class _SpeakerFits:
    corpus: Corpus
    request: FitRequest
    normaliser: Normaliser
    output: Path
    form: CodebookFormat

    @cached_property
    def _shared(self) -> str:
        return digest_of([self.request.as_settings().stated, frame_settings(self.corpus.kind).stated])

    def _key(self, name: str, shards: list[Shard], digests: Digests) -> str:
        keys = [key for shard in shards for key in shard.keys(digests)]
        return digest_of([self._shared, self.normaliser.key(name), keys])

    def refreshed(self, receipt: Receipt[SpeakersFacts], digests: Digests) -> SpeakersFacts:
        """The facts with today's keys for the speakers, which the first release computed in another way."""
        if receipt.record.version == VERSION:
            return receipt.facts
        groups, known = by_speaker(self.corpus.shards()), receipt.facts.speakers
        keyed = {name: replace(own, key=self._key(name, groups[name], digests)) for name, own in known.items()}
        return replace(receipt.facts, speakers=keyed)

    def write(self, task: Task[SpeakersFacts], draft: Draft, executor: Executor) -> SpeakersFacts:
        finished = FinishedSpeakers(unfinished_folder(task))
        try:
            return self._write(task, draft, executor, finished)
        except BaseException:
            with suppress(InputError):  # The first error says more.
                finished.store()
            raise

    def _write(
        self, task: Task[SpeakersFacts], draft: Draft, executor: Executor, finished: FinishedSpeakers
    ) -> SpeakersFacts:
        self.corpus.require_speakers()
        groups, output = by_speaker(shards := surveyed(self.corpus, executor)), self.output
        keys = {name: self._key(name, groups[name], draft.digests) for name in sorted(filter(None, groups))}
        before = task.last.facts.speakers if task.last and not task.last.by_content().damage() else {}
        key_then = keys
        if task.last and task.last.record.version < VERSION:
            key = partial(released_speaker_key, recorded=task.last.facts.kind, digests=draft.digests)
            request = self.request.recorded()
            key_then = {n: key(groups[n], request=request, normalisation=self.normaliser.key(n)) for n in keys}
        if task.last and task.settings.change_since(task.last.record.settings, self.form.settings):
            key_then = {}  # Another format may have rounded the centroids.
        speakers = {
            name: replace(own, key=keys[name]) for name, own in before.items() if own.key == key_then.get(name)
        }
        if speakers and self.form.name == "so-vits-svc":
            needed = COPIES_WHEN_READ * output.stat().st_size
            executor.compute.require(needed, f"Keeping the speakers of {output.name}")
        new = {name: key for name, key in keys.items() if name not in speakers}
        waiting = {name: groups[name] for name, key in new.items() if key not in finished}
        new |= self._fit(waiting, new, finished, draft, executor)
        names = [name for name in keys if name not in new or new[name] in finished]
        if not names:
            raise self.corpus.no_frames(skipped_in(shards))
        if gone := sorted(before.keys() - keys.keys()):
            executor.reporter.note(f"No longer in the input, and so left out of {output.name}: {named(gone)}.")
        kept = read_codebook(output) if speakers else {}  # Only now, since a .pt is read whole.
        assert not isinstance(kept, Codebook)  # noqa: S101

        def load(name: str) -> Codebook:
            if name not in new:
                return kept[name]
            fit = FitRecord.of(codebook := finished[new[name]])
            k = len(codebook.centroids)
            speakers[name] = Speaker(new[name], codebook.id, k, fit.frames, fit.sampled_frames, fit.skipped)
            return codebook

        self.form.write(draft.path(output.name), Loading(names, load))
        draft.skipped = [*skipped_in(shards), *(bad for own in speakers.values() for bad in own.skipped or ())]
        return SpeakersFacts(
            self.corpus.kind,
            self.request.settings.k,
            dict(sorted(speakers.items())),
            fitted=[name for name in names if name in waiting],
            without_frames=sorted(keys.keys() - set(names)),
            without_speaker=sum(shard.size for shard in groups.get(None, [])),
            percent=self.request.percent,
        )

    def _fit(
        self,
        waiting: Mapping[str, list[Shard]],
        keys: Mapping[str, str],
        finished: FinishedSpeakers,
        draft: Draft,
        executor: Executor,
    ) -> dict[str, str]:
        """Store each speaker under its key. One whose file changed meanwhile gets a key that no later run finds."""
        fitter, failures, stored = Fitter(executor, draft.scratch, self.normaliser), [], {}
        for name, fit in fit_speakers(waiting, self.request, fitter):
            if isinstance(fit, KmassetsError):
                failures.append(fit)
            elif fit:
                key, shards = keys[name], waiting[name]
                is_same = not isinstance(shards[0], ListedShard) or self._key(name, shards, draft.digests) == key
                stored[name] = key if is_same and all(shard.is_untouched() for shard in shards) else f"{key}-unsettled"
                finished.add(stored[name], _codebook(fit, self.request, fitter, self.corpus.kind))
        SeveralErrors.raise_any(failures)
        return stored


def _codebook(fit: SpeakerFit, request: FitRequest, fitter: Fitter, kind: FrameKind) -> Codebook:
    """A speaker's codebook, less the centroids that none of its frames is nearest to."""
    result = fit.result
    if len(result.unused):
        result = result._replace(centroids=np.delete(result.centroids, result.unused, axis=0))
    codebook = fitter.codebook(result, request, kind, fit.frames)
    return replace(codebook, fit={**codebook.fit, "skipped": fit.skipped})
