"""What every other form of a label file offers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kmassets.core.corpus import Utterance
from kmassets.formats.label_forms import FormName


@dataclass(frozen=True)
class LabelForm:
    """A way to write the labels of a split, made from its finished ``.km``."""

    name: FormName
    templates: tuple[str, ...]
    convert: Callable[..., None]
    """Writes the form, given the ``.km``, the utterances' names if the form has them, and a path for each template."""
    names: Callable[[Sequence[Utterance]], Iterable[str]] | None = None
    """Gives the utterances their names in this form, or raises ``InputError`` for one that it cannot hold."""

    @property
    def needs_names(self) -> bool:
        """Whether each line names its utterance, which stored shards without a manifest cannot."""
        return self.names is not None

    def file_names(self, split: str, k: int) -> tuple[str, ...]:
        """The form's files, from the label folder and with forward slashes. No two splits or forms share one."""
        return tuple(template.format(split=split, k=k) for template in self.templates)

    def check(self, utterances: Sequence[Utterance]) -> None:
        """Refuse, before any work, names that the form cannot hold or that would collide."""
        if self.names is not None:
            self.names(utterances)

    def write(self, km: Path, utterances: Sequence[Utterance] | None, paths: Sequence[Path]) -> None:
        """Convert a ``.km`` that we wrote, straight to ``paths``, which are in the order of ``file_names``."""
        if self.names is None:
            self.convert(km, *paths)
        elif utterances is None:
            raise ValueError(f"The {self.name} form needs the utterances' names.")
        else:
            self.convert(km, self.names(utterances), *paths)
