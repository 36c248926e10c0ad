"""SentencePiece's model of subwords: tokens that each stand for a few units, once repeats are dropped."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from os import PathLike
from typing import Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kmassets.core.arrays import MAX_CLUSTERS, Labels
from kmassets.core.errors import InputError, import_extra
from kmassets.core.files import as_path
from kmassets.core.objects import forget_about
from kmassets.formats.binary_file import open_binary
from kmassets.formats.labels.characters import MAX_UNITS, as_text, as_units, require_characters
from kmassets.formats.labels.km import of_stream
from kmassets.formats.labels.units import runs

SPECIAL_TOKENS = 3
"""``<unk>``, ``<s>`` and ``</s>`` come first, where ESPnet expects them."""
_STRETCH = 1024
"""Units in one of the trainer's sentences. It would drop a long line, so lines are cut."""
_MAX_MODEL_BYTES = 2**29


class Subwords:
    """A vocabulary that turns units into subword tokens, and back. Get one with ``Subwords.load``.

    Each token stands for one unit or a few in a row, and ``len`` gives the number of tokens. Tokens 0, 1 and 2 stand
    for no unit, so they are free for padding, a start and an end. Several threads may use it at once.

        subwords = km.Subwords.load("labels/subwords.model")
        tokens = subwords.encode(codebook.encode("speech.flac"))

    :param model: The bytes of a ``subwords.model``.
    :param where: What error messages call it.
    """

    def __init__(self, model: bytes, where: str | PathLike[str] = "subwords") -> None:
        self._model, self._where = model, where
        self._processor = import_extra("sentencepiece", extra="subwords").SentencePieceProcessor()
        try:
            self._processor.LoadFromSerializedProto(model)
        except (RuntimeError, ValueError):
            remedy = "Give the subwords.model that `kmassets label --subwords` wrote"
            raise InputError(where, "is not a SentencePiece model", remedy) from None

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a vocabulary that ``kmassets label --subwords`` wrote.

        :param path: The file or address of ``subwords.model``, or of one stream's, such as ``subwords.L6.model``.
        """
        forget_about(path)
        with open_binary(as_path(path)) as file:
            return cls(file.read(_MAX_MODEL_BYTES), path)

    def __len__(self) -> int:
        return len(self._processor)

    def __repr__(self) -> str:
        return f"<Subwords: {len(self):,} tokens>"

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self._model, self._where)

    @overload
    def encode(self, units: NDArray[np.integer] | Sequence[int]) -> Labels: ...
    @overload
    def encode(self, units: Sequence[NDArray[np.integer] | Sequence[int]]) -> list[Labels]: ...
    def encode(self, units: ArrayLike | Sequence[ArrayLike]) -> Labels | list[Labels]:
        """Turn an utterance's units into an int32 array of tokens. Repeated units are dropped first.

        :param units: The units of one stream, such as ``units[:, 0]`` if there are several. A list of utterances gives
            a list of arrays.
        """
        if isinstance(units, list | tuple) and units and np.ndim(units[0]):
            return [self._encode(own) for own in units]
        return self._encode(units)

    def decode(self, tokens: ArrayLike) -> Labels:
        """Turn an utterance's tokens back into an int32 array of units, in which no unit follows itself.

        :param tokens: A list, array or tensor with one axis. Tokens 0, 1 and 2 are passed over.
        """
        numbers = _numbers(tokens, "tokens", len(self))
        return runs(as_units(self._processor.decode(numbers[numbers >= SPECIAL_TOKENS].tolist())))[0]

    def _encode(self, units: object) -> Labels:
        tokens: Labels = np.array(self._processor.encode(as_text(runs(_numbers(units, "units"))[0])), np.int32)
        if (tokens == self._processor.unk_id()).any():
            raise InputError(self._where, "has no token for some of these units", "Use the codebook of its labels")
        return tokens


def _numbers(given: object, name: str, limit: int = MAX_UNITS) -> Labels:
    numbers = np.asarray(given.cpu() if hasattr(given, "cpu") else given)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        cause = f"are {numbers.dtype} of shape {numbers.shape}"
        raise InputError(name, cause, "Give the whole numbers of one utterance and one stream")
    if numbers.size and not 0 <= numbers.min() <= numbers.max() < limit:
        raise InputError(name, f"run from {numbers.min()} to {numbers.max()}", f"Give numbers from 0 to {limit - 1:,}")
    return numbers.astype(np.int32)


def model_name(stream: str) -> str:
    """The name of the file that holds a stream's vocabulary."""
    return f"{of_stream('subwords', stream)}.model"


def check_size(size: int, k: int) -> None:
    """Refuse, before any work, a vocabulary that cannot be learned here."""
    import_extra("sentencepiece", extra="subwords")
    require_characters(k, "subwords")
    if not isinstance(size, int) or not k + SPECIAL_TOKENS <= size <= MAX_CLUSTERS:
        cause = f"{size!r} is no size for a vocabulary of {k:,} units, {SPECIAL_TOKENS} special tokens and subwords"
        raise InputError("subwords", cause, f"Give a whole number from {k + SPECIAL_TOKENS:,} to {MAX_CLUSTERS:,}")


def sample(lines: Iterable[Labels], share: float) -> Iterator[Labels]:
    """That share of the lines' units, less repeats, in stretches that are spread evenly over them."""
    seen = taken = 0
    for units, _ in map(runs, lines):
        for start in range(0, len(units), _STRETCH):
            stretch = units[start : start + _STRETCH]
            if taken <= share * seen:
                taken += len(stretch)
                yield stretch
            seen += len(stretch)


def learn(stretches: Iterable[Labels], k: int, size: int) -> bytes:
    """A byte-pair model of at most ``size`` tokens. It has one for each of the k units, even for those never seen."""
    # They are read first, since the trainer would turn any error in its iterator, even Ctrl-C, into a RuntimeError.
    model, sentences = io.BytesIO(), list(map(as_text, stretches))
    import_extra("sentencepiece", extra="subwords").SentencePieceTrainer.train(
        sentence_iterator=chain(as_text(np.arange(k, dtype=np.int32)), sentences),
        model_writer=model,
        model_type="bpe",  # It only counts, so no rounding can differ between machines.
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        max_sentence_length=4 * _STRETCH,
        # The characters are no language's, so none of the rules for text apply.
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        split_by_unicode_script=False,
        split_by_number=False,
        num_threads=1,  # The model's file records it.
        minloglevel=2,
    )
    return model.getvalue()
