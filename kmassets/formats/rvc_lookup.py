"""How RVC finds a voice's index by itself, and what makes it find a new one. No index is ever deleted."""

import os
from collections.abc import Iterator
from pathlib import Path

_EXPERIMENTS = "logs"
_LINKS = Path("assets", "indices")


def offer_index(index: Path, source: Path, *, link: bool) -> list[str]:
    """See that RVC picks ``index``, and return sentences on what was done for that and what is left to do.

    :param source: the features, by which RVC's folder is found if the index lies outside it.
    :param link: whether a link may be added to RVC's folder of indexes.
    """
    index, source = (Path(os.path.abspath(path)) for path in (index, source))  # noqa: PTH100  logs is often a link.
    folders = index.parent, source, source.parent
    experiment = next((folder for folder in folders if folder.parent.name == _EXPERIMENTS), None)
    if experiment is None:
        return []
    root, voice = experiment.parent.parent, experiment.name
    lines = [_clear_broken_link(path, index) for path in _candidates(root / _LINKS, voice) if not path.exists()]
    rival = _rival(root, voice, index)
    if rival and link and experiment == index.parent and (root / _LINKS).is_dir():
        lines.append(_link(index, root / _LINKS / f"{voice}_added_by_kmassets.index"))
        rival = _rival(root, voice, index)
    if rival:
        lines.append(
            f"RVC will pick {rival} for {voice}, not this index. After choosing the voice, "
            f"put {index} in RVC's field for the index path."
        )
    elif others := [path for path in _indexes(experiment) if path.exists() and not path.samefile(index)]:
        names = " or ".join(str(path.relative_to(experiment)) for path in others)
        lines.append(
            f"Applio, and RVC up to 2.2, may pick {names} in {experiment} instead, or none. "
            f"With those, choose {index.name} in the list of indexes, or move the others out of {_EXPERIMENTS}."
        )
    if "trained" in str(index):
        lines.append(f"RVC reads 'trained' in a path as 'added', so it cannot open {index}. Rename that folder.")
    return lines


def _indexes(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        for name in sorted(names):
            if name.lower().endswith(".index") and "trained" not in name.lower():
                yield Path(parent, name)


def _candidates(folder: Path, voice: str) -> list[Path]:
    return [path for path in _indexes(folder) if voice.lower() in path.stem.lower()]


def _rival(root: Path, voice: str, index: Path) -> Path | None:
    """Find the index that RVC would pick instead. It prefers its own style of name, then links, then the newest."""
    own, ranked = voice.lower(), []
    for place, folder in enumerate((root / _LINKS, root / _EXPERIMENTS)):
        for path in filter(Path.exists, _candidates(folder, voice)):
            stem = path.stem.lower()
            usual = stem.startswith(f"{own}_added_") or f"_{own}_v1" in stem or f"_{own}_v2" in stem
            ranked.append((not usual, place, -path.stat().st_mtime, str(path).lower(), path))
    pick = min(ranked)[-1] if ranked else index
    return None if pick.samefile(index) else pick


def _clear_broken_link(path: Path, index: Path) -> str:
    """Remove a dead link into the index's folder, or say that another must go, since RVC fails on such links."""
    try:
        if path.resolve().parent == index.parent.resolve():
            path.unlink()
            return f"Removed {path}, a link to an index that is gone."
    except (OSError, RuntimeError):
        pass
    return f"{path} is a link to nothing, on which RVC fails. Remove it."


def _link(index: Path, name: Path) -> str:
    """Add a hard link to the index, and say so. Unlike a symbolic one, it needs no privilege and cannot break."""
    try:
        name.unlink(missing_ok=True)
        name.hardlink_to(index)
    except OSError as error:
        return f"The index could not be linked into {name.parent} ({error.strerror})."
    return f"Linked the index as {name}, where RVC looks first."
