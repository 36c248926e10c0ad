"""A project on disk, as its tests see it."""

import json
import shutil

import numpy as np

from benchmarks.toy_project import run_stages, write_tones
from kmassets import Project
from tests import reference


class Results:
    """Any project's outputs."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"

    def run(self, **arguments):
        self.project = run_stages(self.folder, **arguments)
        assert self.pending() == []
        return self

    def pending(self):
        return Project(self.folder).pending()

    def facts(self, folder, name):
        return json.loads((self.out / folder / ".kmassets" / f"{name}.json").read_text())["facts"]

    @property
    def choice(self):
        return self.facts("models", "choice")

    def times(self, pattern="**/*"):
        files = (path for path in self.out.glob(pattern) if path.is_file() and path.parent.name != "locks")
        return {path: path.stat().st_mtime_ns for path in files}

    def frames(self, split, folder=None):
        """Each utterance's, read as fairseq does."""
        files = sorted(
            (folder or self.out / "features").glob(f"{split}_*.npy"), key=lambda p: int(p.stem.split("_")[1])
        )
        lengths = [int(line) for file in files for line in file.with_suffix(".len").read_text().split()]
        return np.split(np.concatenate([np.load(file) for file in files]), np.cumsum(lengths)[:-1])

    def labels(self, split, folder="labels"):
        lines = (self.out / folder / f"{split}.km").read_text().splitlines()
        return [[int(word) for word in line.split()] for line in lines]

    def listed(self, split, folder="labels"):
        return [line.split("\t")[0] for line in (self.out / folder / f"{split}.tsv").read_text().splitlines()[1:]]

    def assert_exact(self, split, frames=None, centroids=None):
        centroids = np.load(self.out / "models" / "centroids.npy") if centroids is None else centroids
        frames = self.frames(split) if frames is None else frames
        assert self.labels(split) == [reference.nearest(own, centroids).tolist() for own in frames]


class Site(Results):
    """Three speakers in train. Valid has one of them, and a stranger."""

    def __init__(self, folder, utterances=8, **tables):
        super().__init__(folder)
        folder.mkdir(exist_ok=True)
        if utterances:
            write_tones(folder / "train", "abc", range(utterances))
            write_tones(folder / "valid", "az", range(900, 902))
        self.tables = {
            "splits": {"train": "train", "valid": "valid"} if utterances else {},
            "features": {"front_end": "mfcc", "shards": 2} if utterances else {},
            "codebook": {"k": 12, "effort": "quick"},
        }
        self.set(**tables)

    def set(self, **tables):
        """Change some settings. None removes one."""
        for name, table in tables.items():
            self.tables[name] = {k: v for k, v in (self.tables.get(name, {}) | table).items() if v is not None}
        text = "".join(f"{name} = {_toml(table)}\n" for name, table in self.tables.items())
        (self.folder / "kmassets.toml").write_text(text)
        return self

    def as_stored(self, folder, **tables):
        """Another project, of copies of this one's shards and manifests."""
        shutil.copytree(self.out / "features", folder / "feat", ignore=shutil.ignore_patterns(".*"))
        splits = {s: {"features": "feat", "manifest": f"feat/{s}.tsv", "rate": 100} for s in self.tables["splits"]}
        return Site(folder, 0, splits=splits).set(**tables)


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, default=str)
