"""The three files of a new project."""

import json
import os
import tempfile
from importlib.resources import files
from pathlib import Path

from kmassets.core.codebook import FrameKind
from kmassets.core.errors import InputError
from kmassets.core.files import address_of
from kmassets.corpus.input import FrontEndChoice, Input, open_corpus
from kmassets.project.settings import FILE_NAME, read_settings
from kmassets.store.atomic import replacing, writing_in

DAGSTER_FILES = "dagster.yaml", "workspace.yaml"
_UTTERANCES_A_SHARD = 2000


def write_project(
    folder: Path, sources: list[Input], front_end: FrontEndChoice, *, k: int, speaker_k: int | None = None
) -> Path:
    """Check the inputs and write the settings, which must not exist yet. Return their file."""
    file = folder / FILE_NAME
    if file.exists():
        raise InputError(file, "exists already", "Edit it, or choose another folder")
    if sources[0].speaker_pattern and not speaker_k:
        raise InputError(
            "--speaker-pattern", "this project has no use for speakers", "Add --speaker-k, or leave it out"
        )
    splits = [open_corpus(source, front_end) for source in sources]
    first = splits[0].shards([0])[0]
    if speaker_k:
        splits[0].require_speakers()
    lines = ["[splits]"]
    for source, split in zip(sources, splits, strict=True):
        paths = {"path" if split.is_audio else "features": source.path, "root": source.root}
        entries = {key: _text(_from(folder, path)) for key, path in paths.items() if path}
        entries |= {"manifest": _text(_from(folder, source.manifest))} if source.manifest else {}
        entries |= {"rate": str(source.rate)} if source.rate else {}
        entries |= {"audio_column": _text(source.audio_column)} if source.audio_column else {}
        table = "{ " + ", ".join(f"{key} = {value}" for key, value in entries.items()) + " }"
        lines.append(f"{source.split} = {entries['path'] if list(entries) == ['path'] else table}")
    lines += ["", "[features]"]
    audio = next((split for split in splits if split.is_audio), None)
    if audio:
        lines += [f"front_end = {_text(_front_end_from(folder, audio.kind))}"]
    nshard = sources[0].nshard or max(splits[0].nshard, min(1000, first.size // _UTTERANCES_A_SHARD))
    lines += [f"shards = {nshard}", "", "[codebook]", f"k = {k}"]
    if speaker_k:
        lines += ["", "[speakers]", f"k = {speaker_k}"]
        lines += [f"pattern = {_text(sources[0].speaker_pattern)}"] if sources[0].speaker_pattern else []
    write_dagster_files(folder)
    with replacing(file) as temporary:
        temporary.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")
    return file


def write_demo(folder: Path) -> None:
    """Write the demo's settings and corpus, as far as the folder lacks them."""
    from kmassets.project.demo_corpus import write_demo_corpus

    file, corpus = folder / FILE_NAME, folder / "demo-corpus"
    if file.exists() and corpus.resolve() not in read_settings(file.resolve()).splits["train"].path.resolve().parents:
        raise InputError(file, "belongs to another project", "Give the demo a folder of its own")
    if not corpus.exists():
        with writing_in(folder), tempfile.TemporaryDirectory(prefix=".", dir=folder) as unfinished:
            write_demo_corpus(Path(unfinished, corpus.name))
            Path(unfinished, corpus.name).rename(corpus)
    write_dagster_files(folder)
    _write_if_absent("demo.toml", file)


def write_dagster_files(folder: Path) -> None:
    """Write ``dagster.yaml`` and ``workspace.yaml`` if the folder lacks them."""
    for name in DAGSTER_FILES:
        _write_if_absent(name, folder / name)


def _write_if_absent(template: str, path: Path) -> None:
    if not path.exists():
        with replacing(path) as temporary:
            temporary.write_bytes((files(__package__) / template).read_bytes())


def _from(folder: Path, path: Path) -> str:
    """Spell a path for the settings. One in the project or beside it is relative, so both can move together."""
    if address := address_of(path):
        return address
    folder, path = (Path(os.path.abspath(each)) for each in (folder, path))  # noqa: PTH100
    is_near = path.is_relative_to(folder.parent if folder.parent.name else folder)
    return Path(os.path.relpath(path, folder) if is_near else path).as_posix()


def _front_end_from(folder: Path, kind: FrameKind) -> str:
    """Spell a front end for the settings, with an encoder's folder made relative as ``_from`` does."""
    model, _, layer = str(kind.front_end).removeprefix("hf:").rpartition(":")
    if kind.front_end == kind.portable_name:
        return str(kind.front_end)
    path = _from(folder, Path(model))
    return f"hf:{path if Path(path).is_absolute() or path.startswith('.') else f'./{path}'}:{layer}"


def _text(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON's escapes are TOML's.
