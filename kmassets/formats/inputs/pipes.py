"""Kaldi's pipes that only decode a file, pick or mix its channels, or resample it. None is ever run."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.locators import Conversion
from kmassets.formats.inputs.list_file import ListFile

_QUIET = re.compile(r"\s2> ?/dev/null(?=\s|\||$)")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*"|\\.""")
_FOR_THE_SHELL = re.compile(r"[;&<>$`*?(){}\[\]]|\|\s*\||(?:^|\s)#")
_RATE = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,3})?)(k?)")
_CONTAINERS = {"wav", "wavpcm", "flac", "sph", "nist", "rif"}
_STANDARD = {"-", "pipe:", "pipe:0", "pipe:1", "/dev/stdin", "/dev/stdout"}

_Words = Iterator[str]


class _UnknownError(Exception):
    """The command does something else, or something that cannot be told without running it."""


def _require(condition: object) -> None:
    if not condition:
        raise _UnknownError


@dataclass
class _Reading:
    """The file, channel and rate that the commands of a pipe have chosen so far."""

    file: str | None = None
    channel: int | None = None
    mixed: bool = False
    rate: int = 0

    def take(self, name: str) -> None:
        """Note a command's input, which must be a file for the first command and the pipe for every other."""
        _require((name in _STANDARD) == (self.file is not None))
        self.file = self.file or name

    def pick(self, number: str, first: int) -> None:
        _require(number.isdecimal() and len(number) < 4 and int(number) >= first)
        if self.mixed or self.channel is not None:
            _require(int(number) == first)
        else:
            self.channel = int(number) - first

    def mix(self, channels: str) -> None:
        _require(channels == "1")
        self.mixed = self.channel is None

    def resample(self, text: str) -> None:
        found = _RATE.fullmatch(text)
        rate = round(float(found[1]) * (1000 if found[2] else 1)) if found else 0
        _require(rate and self.rate in {0, rate})
        self.rate = rate


def pipe_entry(list_file: ListFile, command: str, line: int, key: str, speaker: str | None) -> Utterance | InputError:
    """The recording that a command would write. Any that does more is refused."""
    reading = _Reading()
    try:
        for program, *words in _commands(command):
            _PROGRAMS[program.rpartition("/")[2]](reading, iter(words))
    except (_UnknownError, KeyError, StopIteration, ValueError):
        return list_file.refuse_command(command, line)
    path = list_file.locate(reading.file, line) if reading.file else list_file.refuse_command(command, line)
    if isinstance(path, InputError):
        return path
    return Utterance(key, path, speaker, channel=reading.channel, locator=str(Conversion(reading.rate, reading.mixed)))


def _commands(text: str) -> list[list[str]]:
    text = _QUIET.sub(" ", text)
    bare = _QUOTED.sub("x", text)
    _require(not _FOR_THE_SHELL.search(bare))
    if bare == text and "'" not in text and '"' not in text:  # shlex would take ten times as long.
        words = text.replace("|", " | ").split()
    else:
        lexer = shlex.shlex(text, posix=True, punctuation_chars="|")
        lexer.whitespace_split, lexer.commenters = True, ""
        words = list(lexer)
    return [list(run) for is_bar, run in groupby(words, "|".__eq__) if not is_bar]


def _cat(reading: _Reading, words: _Words) -> None:
    (name,) = list(words) or ["-"]
    reading.take(name)


def _flac(reading: _Reading, words: _Words) -> None:
    letters, names = "", []
    spelt_out = {"--decode": "-d", "--stdout": "-c", "--silent": "-s", "--totally-silent": "-s", "--force": "-f"}
    for word in (spelt_out.get(word, word) for word in words):
        if re.fullmatch(r"-[cdsf]+", word):
            letters += word
        else:
            names.append(word)
    (name,) = names
    _require("c" in letters and "d" in letters and (name == "-" or name[:1] != "-"))
    reading.take(name)


def _sph2pipe(reading: _Reading, words: _Words) -> None:
    names, channel = [], None
    for word in words:
        if word == "-f":
            _require(next(words) in _CONTAINERS)
        elif word == "-c":
            channel = next(words)
        elif word != "-p":
            names.append(word)
    (name,) = names
    _require(name[:1] != "-")
    reading.take(name)
    if channel is not None:
        reading.pick(channel, 1)


def _sox(reading: _Reading, words: _Words) -> None:
    """Follow a sox command. Its input may state only a type, since other options would overrule the header."""
    name, stated = _sox_file(words)
    _require(stated.keys() <= {"t"} and stated.get("t", "wav") in {*_CONTAINERS, "mp3", "ogg", "opus", "aiff"})
    reading.take(name)
    name, wanted = _sox_file(words)
    _require(name == "-" and wanted.get("t", "wav") in _CONTAINERS and wanted.get("b", "16") in {"16", "24", "32"})
    _require(wanted.get("e", "signed").startswith(("si", "f")))
    for effect in words:
        if effect == "remix":
            channels = next(words)
            reading.mix("1") if channels == "-" else reading.pick(channels, 1)
        elif effect == "channels":
            reading.mix(next(words))
        elif effect == "rate":
            reading.resample(next(word for word in words if word not in {"-v", "-h"}))
        else:
            _require(effect == "dither")
    if "c" in wanted:
        reading.mix(wanted["c"])
    if "r" in wanted:
        reading.resample(wanted["r"])


def _sox_file(words: _Words) -> tuple[str, dict[str, str]]:
    options = {}
    while (word := next(words)).startswith("-") and word != "-":
        if found := re.fullmatch(r"-([trcbe])(.*)|--(type|rate|channels|bits|encoding)(?:=(.*))?", word):
            options[(found[1] or found[3])[0]] = found[2] or found[4] or next(words)
        else:
            _require(re.fullmatch(r"-[RDq]|-V\d?|--no-dither", word))
    return word, options


def _ffmpeg(reading: _Reading, words: _Words) -> None:
    has_input, has_output, options = False, False, []
    for word in words:
        if word in {"-v", "-loglevel", "-threads"}:
            next(words)
        elif word == "-i":
            _require(not has_input)
            has_input = True
            reading.take(next(words))
        elif word not in {"-nostdin", "-hide_banner", "-nostats", "-y", "-vn", "-bitexact"}:
            _require(has_input and not has_output)
            has_output = word in _STANDARD
            options += [] if has_output else [(word, next(words))]
    _require(has_output)
    for option, value in sorted(options, key=lambda own: own[0] == "-ac"):  # It mixes what the filters leave.
        _ffmpeg_option(reading, option, value)


def _ffmpeg_option(reading: _Reading, option: str, value: str) -> None:
    picked = re.fullmatch(r"(?:0\.0\.|pan=(?:mono|1c)\|c0=c)(\d+)", value)
    if option == "-ar":
        reading.resample(value)
    elif option == "-ac":
        reading.mix(value)
    elif option in {"-map_channel", "-af", "-filter:a"} and picked:
        reading.pick(picked[1], 0)
    elif option in {"-acodec", "-c:a", "-codec:a"}:
        _require(value in {"pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le"})
    else:
        _require(option in {"-ab", "-b:a"} or (option == "-f" and value in _CONTAINERS))  # PCM has no bit rate to set.


_PROGRAMS: dict[str, Callable[[_Reading, _Words], None]] = {
    "cat": _cat,
    "flac": _flac,
    "sph2pipe": _sph2pipe,
    "sox": _sox,
    "ffmpeg": _ffmpeg,
}
