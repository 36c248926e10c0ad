"""Labelling from Python."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial, reduce
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, NoReturn, Self, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from kmassets.backends.compute import Compute
from kmassets.core import codebook as values
from kmassets.core.arrays import MAX_CLUSTERS, MAX_WIDTH, Labels, Matrix, from_torch, working_type
from kmassets.core.backend import Labeller
from kmassets.core.codebook import UNTRIED, FrameKind
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError, numbered
from kmassets.core.moments import Moments
from kmassets.core.objects import forget_about
from kmassets.core.quantiser import Quantiser
from kmassets.core.wording import count, named

if TYPE_CHECKING:
    from kmassets.api.encoding import Probation
    from kmassets.frontends import FrontEnd
    from kmassets.stages.codebooks import Codebooks
    from kmassets.stages.statistics import Statistics

    SpeakerStatistics = Statistics | Literal["own"] | None

CodebookSource = str | PathLike[str] | values.Codebook | Matrix | Mapping[str, values.Codebook | Matrix]
"""A codebook file of ours or of another tool, a ``Codebook`` or bare centroids, or one for each speaker by name."""
Audio = ArrayLike | str | PathLike[str] | bytes | IO[bytes]
"""A waveform, an audio file, or the content of one."""
_COPIED_AT_ONCE = 2**22
_READY_SPEAKERS = 64


def assign(frames: ArrayLike, centroids: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> Labels:
    """Give each frame the number of its nearest centroid, as an int32 array.

    The labels are exactly those that float64 distances give, and a tie goes to the lowest number. To label many small
    arrays with the same centroids, use a ``Codebook``, which prepares them only once.

    :param frames: An array or tensor of shape (frames, columns), of any real type. A memory map is read in place.
    :param centroids: An array of shape (k, columns).
    :param threads: How many threads to use. The default is every core that this process may use.
    :param device: ``cpu``, ``cuda``, ``cuda:N`` or ``auto``. The labels are the same on each.
    """
    return Codebook(centroids, threads=threads, device=device).label(frames)


@dataclass
class _Ready:
    """What a codebook prepares when it is first needed. None of it is pickled."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    devices: list[str] | None = None
    labeller: Labeller | None = None
    front_end: "FrontEnd | None" = None
    probation: "Probation | None" = None
    streams: "dict[str, Codebook] | None" = None


class Codebook(values.Codebook):
    """A set of centroids, with the front end and the normalisation that turn audio into their frames.

    Get one from ``fit`` or ``Codebook.load``, or make one from an array. Several threads may use it at once, and it
    can be pickled.

        codebook = km.Codebook.load("codebook.npz")
        units = codebook.encode("speech.flac")

    :param centroids: An array of shape (k, columns). It is copied.
    :param threads: How many threads a call may use. The default is every core that this process may use.
    :param device: ``cpu``, ``cuda``, ``cuda:N`` or ``auto``. The labels of given frames are the same on each.
    """

    def __init__(self, centroids: ArrayLike, *, threads: int | None = None, device: str = "cpu") -> None:
        given = as_matrix(centroids, "centroids")
        if not (0 < len(given) <= MAX_CLUSTERS and np.isfinite(given).all()):
            raise InputError("centroids", "there are none, too many, or some are not finite", "Give finite centroids")
        own = np.array(given, working_type(given.dtype), order="C")
        own.flags.writeable = False  # What is prepared from them must not go out of date.
        super().__init__(own)
        self.path: Path | None = None
        """The file that the codebook was loaded from or fitted to, or None."""
        self._compute, self._ready = Compute.choose(threads=threads, device=device), _Ready()

    @classmethod
    def of(cls, value: values.Codebook, path: Path | None, *, threads: int | None = None, device: str = "cpu") -> Self:
        """Wrap a codebook that a stage has made or read, so that it can label and encode."""
        codebook = cls(value.centroids, threads=threads, device=device)
        values.Codebook.__init__(
            codebook, codebook.centroids, value.kind, value.apply, value.moments, value.fit, value.several
        )
        codebook.path = path
        return codebook

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        speaker: str | None = None,
        front_end: str | None = None,
        options: Mapping[str, object] | None = None,
        trust: bool = False,
        threads: int | None = None,
        device: str = "cpu",
    ) -> "Codebook":
        """Read a codebook that kmassets or another tool wrote. No code from the file is run.

        :param path: A file, or an address such as ``s3://bucket/codebook.npz``.
        :param speaker: Whose centroids to take, from a file that has a codebook for each speaker.
        :param front_end: The front end of another tool's codebook, or the place of an encoder on this machine, as in
            ``hf:/models/hubert:9``. ``with_front_end`` has the rules.
        :param options: That front end's options, such as ``{"precision": "16bit"}``.
        :param trust: Use a front end that the codebook did not name without first checking it on audio.
        :param threads: How many threads a call may use. The default is every core that this process may use.
        :param device: ``cpu``, ``cuda``, ``cuda:N`` or ``auto``.
        """
        found = codebooks_of(path)
        content, place = found.content, found.path
        if not isinstance(content, values.Codebook):
            codebook: Codebook = _OfSpeakers(found, place, Compute.choose(threads=threads, device=device))
            codebook = codebook if speaker is None else codebook._of_speaker(speaker)
        elif speaker is None:
            codebook = cls.of(content, place, threads=threads, device=device)
        else:
            raise InputError(path, "holds one codebook for all speakers", "Leave out speaker=")
        return codebook.with_front_end(front_end, options, trust=trust) if front_end or options or trust else codebook

    def with_front_end(
        self, front_end: str | None, options: Mapping[str, object] | None = None, *, trust: bool = False
    ) -> Self:
        """Make a copy that has a front end, or that knows where its encoder lies on this machine.

        A codebook that names its own front end refuses other weights, layers and options. Another tool's codebook
        names none, so the given one is checked on the first five seconds or so of speech that ``encode`` receives.

        :param front_end: A name such as ``mfcc`` or ``hf:MODEL:LAYER``. With ``hf:MODEL``, the layer is the codebook's
            own, or else is found from that speech. None keeps the present front end.
        :param options: The front end's options, such as ``{"pad": 40}``. The codebook supplies the others.
        :param trust: Skip the check.
        """
        from kmassets.frontends.kinds import difference
        from kmassets.stages.label.trial import Trial, front_end_for_codebook, lacks_layer

        kind = front_end_for_codebook(self, front_end, options or {})
        if kind is None:
            raise self._no_front_end()
        if self.knows_its_frames and (differs := difference(self.kind, kind)):
            cause = f"was fitted to frames of {differs[0]}, not of {differs[1]}"
            raise InputError(self._where, cause, "Name the encoder and the options that it was fitted with")
        if lacks_layer(kind.front_end):
            Trial.of_audio(kind).at(1)  # A wrong name or option is refused now, not at the first audio.
        copy = type(self).__new__(type(self))
        copy.__setstate__(self.__getstate__())
        copy._take(kind, is_tried=self.knows_its_frames or (trust and not lacks_layer(kind.front_end)))  # noqa: SLF001
        return copy

    @property
    def front_end(self) -> str | None:
        """The name of the front end, such as ``mfcc`` or ``hf:MODEL:9``. None if the codebook does not know it."""
        return self.kind.front_end

    @property
    def options(self) -> dict[str, Any]:
        """The value of every option of the front end, by name."""
        return dict(self.kind.options)

    @property
    def rate(self) -> float | None:
        """The number of units for each second of audio. None if the codebook does not know it."""
        return self.kind.rate

    @property
    def speakers(self) -> list[str]:
        """The speakers who have centroids of their own. It is empty if one set of centroids serves everyone."""
        return []

    @property
    def streams(self) -> dict[str, "Codebook"]:
        """A codebook of one stream for each name, such as ``L6`` or ``r1``, in the order of the units' columns."""
        if not self.several:
            return dict.fromkeys(self.tables, self)
        plain = partial(Codebook.of, path=None, threads=self._compute.threads, device=self._compute.device)
        self._ready.streams = self._ready.streams or {name: plain(own) for name, own in super().streams.items()}
        return dict(self._ready.streams)

    def decode(self, units: ArrayLike, *, speaker: str | None = None) -> Matrix:
        """Turn units back into approximate frames, as an array of shape (frames, columns).

        Each frame is its unit's centroid. Residual steps are added up, layers lie side by side, and a global
        normalisation is undone. Frames that were normalised by speaker stay normalised.

        :param units: What ``encode`` or ``label`` gave for one utterance.
        :param speaker: Whose centroids to use, if the codebook has a set for each speaker.
        """
        own, given = self._of_speaker(speaker), np.asarray(from_torch(units))
        tables, columns = own.tables, given[:, None] if given.ndim == 1 else given
        if columns.shape[1:] != (len(tables),) or (given.size and given.dtype.kind not in "iu"):
            remedy = f"Give whole numbers, {f'in {len(tables)} columns' if own.several else 'one for each frame'}"
            raise InputError("units", f"they are {given.dtype} of shape {given.shape}", remedy)
        labels = dict(zip(tables, columns.astype(np.int64).T, strict=True))
        for name, column in labels.items():
            if len(wrong := column[(column < 0) | (column >= len(tables[name]))]):
                cause = f"{f'stream {name}' if own.several else 'the codebook'} has no unit {wrong[0]}"
                raise InputError("units", cause, f"Give units from 0 to {len(tables[name]) - 1:,}")
        layers = [reduce(np.add, (tables[name][labels[name]] for name in steps)) for steps in own.steps_by_layer]
        frames: Matrix = np.hstack(layers)
        return (frames * own.moments.std + own.moments.mean).astype(frames.dtype) if own.moments else frames

    def label(self, frames: ArrayLike, *, speaker: str | None = None) -> Labels:
        """Give frames that you already have their units: an int32 array of (frames,), or (frames, streams).

        :param frames: An array or tensor of shape (frames, columns), as the front end gave them. If the codebook was
            fitted with a global normalisation, that is applied here.
        :param speaker: Whose centroids to use, if the codebook has a set for each speaker.
        """
        if self.apply == "speaker":
            cause = "it fits frames that are normalised by speaker"
            raise InputError(
                "codebook", cause, "Use `encode` or `kmassets label`, or normalise them and call `assign`"
            )
        own = self._of_speaker(speaker)
        return own._label(as_matrix(frames, "frames"), own.moments)  # noqa: SLF001

    @overload
    def encode(
        self,
        audio: list[Any] | tuple[Audio, ...],
        sample_rate: float | Sequence[float | None] | None = None,
        *,
        speaker: str | Sequence[str] | None = None,
        name: Sequence[str] | None = None,
        statistics: "SpeakerStatistics" = None,
    ) -> list[Labels]: ...
    @overload
    def encode(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        speaker: str | None = None,
        name: str | None = None,
        statistics: "SpeakerStatistics" = None,
    ) -> Labels: ...
    def encode(
        self,
        audio: object,
        sample_rate: float | Sequence[float | None] | None = None,
        *,
        speaker: str | Sequence[str] | None = None,
        name: str | Sequence[str] | None = None,
        statistics: "SpeakerStatistics" = None,
    ) -> Labels | list[Labels]:
        """Turn audio into the units that ``kmassets label`` would give it.

        The result is an int32 array of shape (frames,), or (frames, streams) if there are several streams. A list of
        recordings gives a list of arrays. The first call loads the encoder.

            units = codebook.encode(wave, 16000)
            several = codebook.encode(["a.flac", "b.mp3"])

        :param audio: A waveform, a path or address, the bytes of a file, an open binary file, or a list of these. A
            waveform is an array or tensor of shape (samples,), or has up to 8 channels along its shorter axis.
        :param sample_rate: A waveform's rate in Hz. Like the next two, it may be a list with a value for each
            recording.
        :param speaker: Who speaks, for a codebook that has each speaker's centroids or that normalises by speaker.
        :param name: The utterance's id. A front end that adds noise, as ``funasr`` does, seeds it with this, so give
            it to match a label file exactly. The default is a file's name less its suffix.
        :param statistics: For a codebook that normalises by speaker, the result of ``cmvn(corpus, per_speaker=True)``.
            ``"own"`` measures each speaker on their recordings in this call instead.
        """
        from kmassets.api.recordings import as_utterance, for_each, is_several, read_once

        if self.front_end is None:
            raise self._no_front_end()
        several = is_several(audio)
        items = list(map(read_once, cast("Sequence[object]", audio) if several else [audio]))
        forget_about(*items)
        rates: list[float | None] = for_each(sample_rate, len(items), "sample_rate")
        names: list[str | None] = for_each(name, len(items), "name")
        speakers: list[str | None] = for_each(speaker, len(items), "speaker")
        speakers = [None if own is None else str(own) for own in speakers]

        def utterance(index: int) -> Utterance:
            where = f"audio[{index}]" if several else "audio"
            return as_utterance(items[index], where, rates[index], names[index], speakers[index])

        units = self._encode(utterance, speakers, statistics) if items else []
        return units if several else units[0]

    def save(self, path: str | PathLike[str], *, to: str | None = None, replace: bool = False) -> None:
        """Write the codebook to a file, which appears whole or not at all.

        :param path: A file or an address. Its suffix chooses the format, and ``.npz`` keeps everything.
        :param to: The name of a format, where the suffix does not tell, such as ``speechbrain``.
        :param replace: Overwrite whatever is there. Otherwise an earlier ``save`` is set aside under
            ``.kmassets/replaced``, and any other file is an error.
        """
        from kmassets.formats.codebooks import choose_format
        from kmassets.stages.label.trial import lacks_layer
        from kmassets.store.saving import save

        if lacks_layer(self.front_end):
            raise InputError(self._where, "its layer has not been found yet", "Encode some speech first, or name it")
        form, found = choose_format(Path(path), to), codebooks_of(self)
        normalised = self.apply != "none"
        form.check_streams(Path(path), len(found.example.tables))
        form.check(Path(path), per_speaker=found.per_speaker, normalised=normalised, k=found.k, kind=self.kind)
        save(path, "a saved codebook", lambda file: form.write(file, found.content), replace=replace)

    def __repr__(self) -> str:
        made_by = f", of {self.front_end}" if self.front_end else ""
        return f"<Codebook {self.id}: {self._size}{made_by}>"

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_ready"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"several": {}} | state, _ready=_Ready())

    @property
    def _size(self) -> str:
        if self.several:
            return ", ".join(f"{name} with {len(own):,} centroids" for name, own in self.several.items())
        return f"{len(self.centroids):,} centroids of {self.centroids.shape[1]:,} columns"

    @property
    def _where(self) -> Path | str:
        return self.path or "codebook"

    def _no_front_end(self) -> InputError:
        remedy = 'Give it one, as in Codebook.load(path, front_end="hf:MODEL:LAYER")'
        return InputError(self._where, "names no front end to turn audio into frames", remedy)

    def _take(self, kind: FrameKind, *, is_tried: bool) -> None:
        fit = {key: value for key, value in self.fit.items() if key != UNTRIED}
        vars(self).update(kind=kind, fit=fit if is_tried else fit | {UNTRIED: True})
        self._ready.streams = None

    def _of_speaker(self, _speaker: str | None) -> "Codebook":
        return self

    def _devices(self) -> list[str]:
        """A GPU is chosen as a job's is, and then shared: its lock would shut others out while this object lives."""
        with self._ready.lock:
            if self._ready.devices is None:
                with self._compute.devices() as self._ready.devices:
                    pass
            return self._ready.devices

    def _labeller(self) -> Labeller:
        with self._ready.lock:
            if self._ready.labeller is None:
                prepare = self._compute.backend_on(self._devices()).labeller
                labeller: Labeller = Quantiser(self, prepare)
                self._ready.labeller = labeller if self._devices() == ["cpu"] else _one_at_a_time(labeller)
            return self._ready.labeller

    def _label(self, rows: Matrix, moments: Moments | None) -> Labels:
        if rows.shape[1] != self.dim:
            cause = f"their shape is {rows.shape}, and the centroids' is {self.centroids.shape}"
            cause += f" in each of {layers} layers" if (layers := len(self.steps_by_layer)) > 1 else ""
            raise InputError("frames", cause, "Give one frame to a row, of the kind that the codebook was fitted to")
        labeller = self._ready.labeller or self._labeller()
        if moments is None and not self.several:
            return labeller(rows)
        labels, step = self._no_labels(len(rows)), max(1, _COPIED_AT_ONCE // rows.shape[1])
        for start in range(0, len(rows), step):
            with numbered(range(start, start + step)):
                block = rows[start : start + step]
                labels[start : start + step] = labeller(moments.normalise(block) if moments else block)
        return labels

    def _no_labels(self, frames: int) -> Labels:
        return np.empty((frames, len(self.several)) if self.several else frames, np.int32)

    def _encode(
        self, utterance: Callable[[int], Utterance], speakers: list[str | None], statistics: "SpeakerStatistics"
    ) -> list[Labels]:
        from kmassets.api.encoding import moments_of, on_all_cores

        if self.apply == "speaker" and None in speakers:
            raise InputError(self._where, "normalises frames by speaker", "Say who speaks, with speaker=")
        if self.apply == "speaker" and statistics is None:
            remedy = 'Pass statistics=km.cmvn(corpus, per_speaker=True), or "own" for those of these recordings'
            raise InputError(self._where, "normalises frames by speaker, and holds no speaker's statistics", remedy)
        front_end, indices = self._front_end(utterance, speakers), range(len(speakers))
        blocks: Callable[[int], Iterable[Matrix]] = lambda index: front_end.extract(utterance(index))  # noqa: E731
        moments: Mapping[Any, Moments] | None = None
        if self.apply == "speaker" and statistics and statistics != "own":
            moments = statistics.speakers()
            if lacking := sorted(map(str, set(speakers) - set(moments))):
                raise InputError("statistics", f"they lack {named(lacking)}", "Measure them with per_speaker=True")
        elif self.apply == "speaker":
            held = on_all_cores(lambda index: list(blocks(index)), indices, front_end, self._compute)
            blocks, moments = held.__getitem__, moments_of(held, speakers, front_end.dim)

        def units(index: int) -> Labels:
            own = self._of_speaker(speakers[index])
            normaliser = own.moments if moments is None else moments[speakers[index]]
            return np.concatenate([self._no_labels(0), *(own._label(block, normaliser) for block in blocks(index))])  # noqa: SLF001

        return on_all_cores(units, indices, front_end, self._compute)

    def _front_end(self, utterance: Callable[[int], Utterance], speakers: list[str | None]) -> "FrontEnd":
        """Open the front end. One that the codebook did not name is first checked on these recordings."""
        from kmassets.api.encoding import Probation, open_shared
        from kmassets.stages.label.evidence import Gauge
        from kmassets.stages.label.trial import require_width

        ready, first = self._ready, self._of_speaker(speakers[0])

        def opened(kind: FrameKind) -> "FrontEnd":
            front_end = open_shared(kind, self._devices()[0], self._compute)
            require_width(kind, front_end, first.dim)
            return front_end

        with ready.lock:
            if ready.front_end is None and ready.probation is None and self.needs_trial:
                plain = next(iter(first.streams.values()))
                gauge, speaker = Gauge(plain, plain._labeller()), None if first is self else speakers[0]  # noqa: SLF001
                ready.probation = Probation(self.kind, gauge, speaker, self._where)
            if probation := ready.probation:
                if right := probation.hear(utterance, speakers, opened):
                    self._take(right, is_tried=True)
                ready.front_end = ready.front_end or opened(self.kind)  # While the trial's may still serve.
                ready.probation = None if probation.is_over else probation
            ready.front_end = ready.front_end or opened(self.kind)
            return ready.front_end


class _OfSpeakers(Codebook):
    """A file with a codebook for each speaker. Each is read when it is first used."""

    def __init__(self, found: "Codebooks", path: Path, compute: Compute) -> None:
        own = found.example
        state = {"kind": own.kind, "apply": own.apply, "moments": own.moments, "id": found.id, "path": path}
        fit = {UNTRIED: True} if UNTRIED in own.fit else {}
        self._each = cast("values.SpeakerCodebooks", found.content)
        self.__setstate__(state | {"fit": fit, "_compute": compute})

    @property
    def centroids(self) -> NoReturn:
        raise self._which_speaker()

    @property
    def speakers(self) -> list[str]:
        return list(self._each)

    def content(self) -> values.SpeakerCodebooks:
        """Every speaker's codebook, with any front end that was given since the file was loaded."""
        from kmassets.stages.fit.speakers import Loading

        return Loading(self.speakers, self._value)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_each": dict(self._each), "_prepared": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._prepared = lru_cache(_READY_SPEAKERS)(self._prepare)

    @property
    def _size(self) -> str:
        return f"centroids for each of {count(len(self._each), 'speaker')}"

    def _which_speaker(self, asked: str | None = None) -> InputError:
        cause = f"holds a codebook for each speaker ({named(self.speakers)})"
        return InputError(self._where, f"{cause}, but not for {asked}" if asked else cause, "Name one with speaker=")

    def _value(self, speaker: str) -> values.Codebook:
        own = self._each[speaker]
        return replace(own, kind=self.kind, fit={k: v for k, v in own.fit.items() if k != UNTRIED} | dict(self.fit))

    def _prepare(self, speaker: str) -> Codebook:
        return Codebook.of(self._value(speaker), self.path, threads=self._compute.threads, device=self._compute.device)

    def _of_speaker(self, speaker: str | None) -> Codebook:
        if speaker is None or speaker not in self._each:
            raise self._which_speaker(speaker)
        return self._prepared(speaker)


def _one_at_a_time(labeller: Labeller) -> Labeller:
    """Make threads take turns with a GPU's labeller, which has one set of buffers."""
    lock = threading.Lock()

    def label(rows: Matrix) -> Labels:
        with lock:
            return labeller(rows)

    return label


def codebooks_of(given: CodebookSource) -> "Codebooks":
    """Bring a file, a ``Codebook``, an array or a dict of them into the form that the stages take."""
    from kmassets.stages.codebooks import Codebooks

    if isinstance(given, str | PathLike):
        return Codebooks.load(Path(given))
    content: values.Codebook | values.SpeakerCodebooks
    if isinstance(given, Mapping):
        content = {name: _whole(own) for name, own in given.items()}
        if any(own.several for own in content.values()):
            raise InputError("speakers' codebooks", "one has several streams", "Give each speaker one stream")
    else:
        content = given.content() if isinstance(given, _OfSpeakers) else _whole(given)
    return Codebooks((), None, getattr(given, "path", None) or Path("codebook"), lambda: content, None)


def _whole(given: values.Codebook | Matrix) -> values.Codebook:
    return given if isinstance(given, values.Codebook) else Codebook(given)


def as_matrix(rows: ArrayLike, name: str) -> Matrix:
    """Refuse anything but real numbers in rows."""
    array = np.asarray(from_torch(rows))
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not 0 < array.shape[1] <= MAX_WIDTH:
        cause = f"they are {array.dtype} of shape {array.shape}"
        raise InputError(name, cause, f"Give real numbers in rows of 1 to {MAX_WIDTH:,} columns")
    return array
