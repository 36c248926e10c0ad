"""What every codebook format offers, and what it cannot hold."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kmassets.core.codebook import Codebook, FrameKind, SpeakerCodebooks
from kmassets.core.errors import InputError
from kmassets.formats.codebooks.names import check_name

_ANY_CODEBOOK = "the codebook"  # `write` is given a temporary path, which would mean nothing in a message.


@dataclass(frozen=True)
class CodebookFormat:
    """A way to write a codebook. Equal codebooks give equal bytes, whatever the path."""

    name: str
    suffixes: tuple[str, ...]
    dump_one: Callable[[IO[bytes], Codebook], None] | None = None
    dump_speakers: Callable[[IO[bytes], Iterable[tuple[str, Codebook]]], None] | None = None
    keeps_transform: bool = False
    keeps_float64: bool = False
    keeps_streams: bool = False
    revision: int = 0
    """Raised when the files written so far must be written again."""

    @property
    def settings(self) -> dict[str, str | int]:
        """What a receipt records of the format."""
        return {"format": self.name, **({"format_revision": self.revision} if self.revision else {})}

    def check_streams(self, path: Path | str, streams: int) -> None:
        """Refuse several streams, unless one file can hold them."""
        if streams > 1 and not self.keeps_streams:
            remedy = "Write a .npz. `kmassets convert` then makes a file of each stream"
            raise InputError(path, f"the {self.name} format holds one stream, not {streams}", remedy)

    def check(
        self,
        path: Path | str,
        *,
        per_speaker: bool,
        normalised: bool,
        k: int | None = None,
        kind: FrameKind | None = None,
    ) -> None:
        """Refuse a codebook that this format cannot hold, or that its name belies. It can be asked before the fit.

        :param k: the number of clusters, or the greatest that a speaker has.
        """
        if isinstance(path, Path) and path.is_dir():
            raise InputError(path, "is a folder", "Name a file in it")
        if normalised and not self.keeps_transform:
            raise InputError(
                path,
                f"the centroids fit normalised frames, and the {self.name} format would lose that transform",
                "Write a .npz, or fit without normalising",
            )
        if per_speaker and self.dump_speakers is None:
            raise InputError(
                path,
                f"the {self.name} format holds one codebook, not one for each speaker",
                "Write a .npz, or a .pt for so-vits-svc",
            )
        if not per_speaker and self.dump_one is None:
            raise InputError(
                path,
                f"a {self.name} file holds a codebook for each named speaker, and this one has no speakers",
                "Fit with --per-speaker or, for the single model that those tools keep in a .pt, "
                "pass --to speechbrain or --to torchaudio",
            )
        if isinstance(path, Path):
            check_name(path, k, kind)

    def notices(self, kind: FrameKind) -> Iterator[str]:
        """What a user must know before the format's consumer labels with a codebook of such frames."""
        if self.name == "speechbrain" and kind.options.get("normalize") is False:
            yield (
                "These frames are of audio that was not normalised. If the encoder's preprocessor_config.json has "
                "do_normalize, SpeechBrain gives other units: fit again with --option normalize=true."
            )

    def write(self, path: Path, codebook: Codebook | SpeakerCodebooks) -> None:
        """Write straight to ``path``. Speakers are fetched one at a time, in the order of their names."""
        if isinstance(codebook, Codebook):
            self.check_streams(_ANY_CODEBOOK, len(codebook.tables))
            self.check(_ANY_CODEBOOK, per_speaker=False, normalised=codebook.apply != "none")
        elif codebook:
            self.check(_ANY_CODEBOOK, per_speaker=True, normalised=False)
        else:
            raise InputError(_ANY_CODEBOOK, "no speaker has any centroids", "Give at least one speaker with frames")
        with path.open("wb") as file:
            if isinstance(codebook, Codebook) and self.dump_one:
                self.dump_one(file, codebook)
            elif not isinstance(codebook, Codebook) and self.dump_speakers:
                self.dump_speakers(file, self._checked(codebook))

    def _checked(self, speakers: SpeakerCodebooks) -> Iterator[tuple[str, Codebook]]:
        for name in sorted(speakers):
            model = speakers[name]
            if model.several:
                raise InputError(f"speaker {name}", "its codebook has several streams", "Give each speaker one")
            self.check(f"speaker {name}", per_speaker=True, normalised=model.apply != "none")
            yield name, model
