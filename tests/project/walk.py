"""Random things that happen to a corpus and its outputs: ``python -m tests.project.walk FIRST_SEED END_SEED``."""

import itertools
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import kmassets as km
from benchmarks.toy_project import write_tones
from kmassets.corpus.shards import audio
from kmassets.corpus.shards.audio import _extract
from kmassets.execution.progress import Reporter
from kmassets.project import graph
from kmassets.project.run import Run
from kmassets.store import tables
from kmassets.store.tables import _MOST_INLINE_ROWS
from tests import reference
from tests.corpora import read_lines, read_shards, visible_files, write_audio
from tests.project.site import Site

SPLITS = "train", "valid"
BROKEN = b"not audio"
_FEWEST_CLIPS = 9  # With fewer, a few steps could lose most of a split, which is rightly refused.


class Killed(BaseException):
    pass


@contextmanager
def at_each_moment(happen):
    """Call it before whatever changes the disk, and after each clip is decoded."""

    def before(real):
        return lambda *given, **named: (happen(), real(*given, **named))[1]

    patched = {name: before(getattr(os, name)) for name in ("replace", "rename", "unlink", "rmdir", "link", "fsync")}
    real = vars(audio)["_extract"]
    with mock.patch.multiple(os, **patched), mock.patch.object(audio, "_extract", lambda *a: (real(*a), happen())[0]):
        yield


@contextmanager
def killed_at(moment):
    """As after a real kill, nothing is tidied up: every later change to the disk fails too."""
    moments = itertools.count()

    def die():
        if next(moments) >= moment:
            raise Killed

    with suppress(Killed), at_each_moment(die):
        yield


class Walk(Reporter):
    """A few steps, then a run that is compared with one from scratch, and so on."""

    def __init__(self, scratch, seed, clips):
        super().__init__()
        self.scratch, self.random, self.numbers = scratch, random.Random(seed), itertools.count(1000)
        self.folder, self.taken = scratch / "p", []
        write_tones(self.folder / "train", "abc", range(clips // 3), seconds=0.2)
        write_tones(self.folder / "valid", "az", range(900, 905), seconds=0.2)
        self.front_end, self.shards = "mfcc", self.random.choice([1, 2, 3]) if clips < 64 else 1
        self.mended, self.title = {}, ""
        self.made = set()
        """Clips whose results are on disk, and must not be decoded."""
        self.decoded = []

    def go(self, rounds):
        changes = [self.add, self.remove, self.edit, self.exchange, self.rename, self.rename_speaker, self.spoil]
        others = [self.mend, self.touch, self.move, self.copy, self.reshard, self.harm, self.harm, *self.settings()]
        runs = [self.kill, self.kill, self.kill, self.ranks, self.meddle, self.meddle, self.overtake, self.overtake]

        def extract(front_end, utterance, scratch):
            self.decoded.append((self.title, self.key(Path(utterance.path))))
            return _extract(front_end, utterance, scratch)

        with mock.patch.object(audio, "_extract", extract):
            self.finish()
            for _ in range(rounds):
                steps = self.random.choices(changes + others, k=self.random.randint(1, 3))
                steps += self.random.choices(runs, k=self.random.randint(0, 2))
                steps += self.random.choices(changes + others, k=self.random.randint(0, 1))
                try:
                    for step in steps:
                        self.taken.append(f"{step.__name__} {step() or ''}")
                        self.made &= self.keys()
                    self.finish()
                    self.taken.append("finished")
                except Exception as error:
                    error.add_note("\n".join([*self.taken[-14:], f"then {[step.__name__ for step in steps]}"]))
                    raise

    def progress(self, title, *given):
        self.title = title
        return super().progress(title, *given)

    def clips(self, split="*"):
        return sorted(path for path in self.folder.glob(f"{split}/*/*.wav") if path.read_bytes() != BROKEN)

    def pick(self):
        return self.random.choice(self.clips())

    def key(self, path):
        with suppress(OSError):
            return self.front_end, "/".join(path.parts[-3:]), hash(path.read_bytes())

    def keys(self):
        return set(map(self.key, self.clips()))

    def spare(self):
        """A clip that its split can do without."""
        path = self.pick()
        return path if len(self.clips(path.parts[-3])) > _FEWEST_CLIPS else None

    def new_name(self):
        return f"{self.random.choice('abcz')}-{next(self.numbers)}"

    def add(self):
        folder = self.pick().parent
        for _ in range(self.random.choice([1, 1, 2, 9])):
            write_audio(folder / f"{self.new_name()}.wav", self.random.choice([0.2, 0.2, 0.3]), next(self.numbers))
        return folder

    def remove(self):
        if path := self.spare():
            path.unlink()
        return path

    def edit(self):
        """In place, and mostly to the same size and time."""
        before = (path := self.pick()).stat()
        write_audio(path, self.random.choice([0.2, 0.2, 0.2, 0.01, 0.3]), next(self.numbers))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return path

    def exchange(self):
        """Two clips of one size, each of which gets the time that the other had."""
        one = self.pick()
        other = self.random.choice([path for path in self.clips() if path.stat().st_size == one.stat().st_size])
        times = {path: path.stat().st_mtime_ns for path in (one, other)}
        if one != other:
            aside = one.rename(self.scratch / "aside")
            other.rename(one)
            aside.rename(other)
        for path, time in times.items():
            os.utime(path, ns=(time, time))
        return f"{one} {other}"

    def touch(self):
        for path in self.random.sample(self.clips(), 3) + self.random.sample(self.outputs(), 3):
            path.touch()

    def rename(self):
        path = self.pick()
        return path.rename(path.with_stem(self.new_name()))

    def rename_speaker(self):
        folder = self.pick().parent
        return folder.rename(folder.with_name(self.new_name()))

    def spoil(self):
        if path := self.spare():
            self.mended[path.name] = path.read_bytes()
            path.write_bytes(BROKEN)
        return path

    def mend(self):
        for path in self.folder.glob("*/*/*.wav"):
            if path.read_bytes() == BROKEN:
                path.write_bytes(self.mended[path.name])

    def move(self):
        self.folder = self.folder.rename(self.scratch / f"moved {next(self.numbers)}")

    def copy(self):
        """With or without the files' times. The original stays."""
        how = self.random.choice([shutil.copy, shutil.copy2])
        self.folder = shutil.copytree(self.folder, self.scratch / f"copy {next(self.numbers)}", copy_function=how)

    def reshard(self):
        self.shards = self.random.choice([1, 2, 3, 5])
        return self.shards

    def outputs(self):
        return [self.folder / "out" / name for name in sorted(visible_files(self.folder / "out"))]

    def harm(self):
        path = self.random.choice(
            [path for path in self.outputs() if "history" not in path.parts and path.name[0] != "."]
        )
        if deleted := self.random.random() < 0.5:
            path.unlink()
        else:
            content = bytearray(path.read_bytes() or b" ")
            content[len(content) // 2] ^= 1
            path.write_bytes(content)
        self.harmed(path, deleted)
        return f"{path} {'deleted' if deleted else 'edited'}"

    def forget(self, split):
        self.made = {key for key in self.made if not key[1].startswith(split)}

    def moment(self):
        return int(self.random.expovariate(1 / self.random.choice([8, 30, 90])))

    def kill(self):
        with killed_at(moment := self.moment()):
            self.run()
        self.check_decoded(once=False)
        return moment

    def meddle(self):
        """The corpus or an output changes during a run, and may be changed back after it."""
        moments, moment, done = itertools.count(), self.moment(), []
        change = self.random.choice(
            [self.edit, self.edit, self.exchange, self.remove, self.add, self.spoil, self.harm]
        )
        before = {path: path.read_bytes() for path in self.clips()}
        with at_each_moment(lambda: next(moments) == moment and done.append(change())):
            try:
                self.run()
            except km.KmassetsError:
                assert done
        self.made &= self.keys()
        self.check_decoded(once=False)
        if undone := self.random.random() < 0.5:
            for path, content in before.items():
                if not path.exists() or path.read_bytes() != content:
                    path.write_bytes(content)
        return f"{change.__name__} at {moment}: {done}, {undone=}"

    def overtake(self):
        """A clip that is to be decoded is replaced just after that, or just before and put back after the run."""
        path, is_late, real, done = self.edit(), self.random.random() < 0.5, vars(audio)["_extract"], []
        before = path.read_bytes()

        def extract(front_end, utterance, scratch):
            if utterance.path != str(path) or done:
                return real(front_end, utterance, scratch)
            frames = is_late and real(front_end, utterance, scratch)
            done.append(write_audio(path, 0.2, next(self.numbers)))
            return frames or real(front_end, utterance, scratch)

        with mock.patch.object(audio, "_extract", extract):
            self.run()
        self.check_decoded(once=False)
        if not is_late:
            path.write_bytes(before)
        return f"{path} {is_late=}"

    def ranks(self):
        chosen = self.random.sample(range(self.shards), self.random.randint(1, self.shards))
        for rank in chosen:
            self.run_rank(rank)
        self.check_decoded(once=False)
        return chosen

    def check_decoded(self, *, once):
        """No more audio is decoded than has changed."""
        decoded, self.decoded = [each for each in self.decoded if self.is_needless(each[0])], []
        assert not [each for each in decoded if each[1] in self.made], "unchanged audio was decoded"
        assert not once or max(Counter(decoded).values(), default=1) == 1, "audio was decoded twice"

    def finish(self):
        self.run()
        self.check_decoded(once=True)
        with tempfile.TemporaryDirectory(dir=self.scratch) as anew:
            self.compare(Path(anew))
        self.made, self.decoded, before = self.keys(), [], self.times()
        self.run()
        assert (self.decoded, self.times()) == ([], before), "a second run did something"

    def times(self):
        return {path: path.stat().st_mtime_ns for path in self.outputs()}

    def assert_listed(self, tsv, split):
        listed = [line.split("\t")[0] for line in tsv.read_text().splitlines()]
        clips = [path.relative_to(self.folder / split).as_posix() for path in self.clips(split)]
        assert (listed[0], sorted(listed[1:])) == (str(self.folder / split), sorted(clips))


class ProjectWalk(Walk):
    """Of ``kmassets run``. Its codebook depends on its history, so the run from scratch is given that codebook."""

    def __init__(self, *given):
        super().__init__(*given)
        self.k, self.apply, self.store = 6, "none", self.random.random() < 0.6
        self.speakers, self.fitted = self.random.random() < 0.4, None

    def settings(self):
        return [self.new_k, self.new_front_end, self.new_store, self.new_apply, self.new_speakers]

    def new_k(self):
        self.k = self.random.choice([5, 6, 7])

    def new_front_end(self):
        self.front_end = self.random.choice(["mfcc", "wenet", "funasr"])

    def new_store(self):
        self.store, self.made = not self.store, set()
        return self.store

    def new_apply(self):
        self.apply = self.random.choice(["none", "none", "global", "speaker"])
        return self.apply

    def new_speakers(self):
        self.speakers = not self.speakers
        return self.speakers

    def site(self, folder, root=Path(), **codebook):
        return Site(
            folder,
            0,
            splits={split: root / split for split in SPLITS},
            features={"front_end": self.front_end, "shards": self.shards, "store": self.store, "skip_bad": True},
            cmvn={"apply": self.apply},
            codebook={"k": self.k, **codebook},
            compute={"threads": 1},
            **({"speakers": {"k": 3}} if self.speakers else {}),
        )

    def run(self, site=None):
        """All but the page, which takes longer than the rest together."""
        project = km.Project((site or self.site(self.folder)).folder)
        before, run = project.history.find(None), Run(project)
        try:
            with project.executor(self) as executor:
                run.make([step for step in graph.steps_of(project) if step is not graph.REPORT], executor)
        finally:
            after = project.history.find(None)
            if not (site or self.store or (before and after and before.id == after.id)):
                self.made = set()
        self.label_set = run.result(graph.LABEL_SET).path
        return run

    def run_rank(self, rank):
        km.Project(self.site(self.folder).folder).run(rank=rank, reporter=self)

    def harmed(self, path, _deleted):
        if path.suffix == (".npy" if self.store else ".km"):
            self.forget(path.name[:5])

    def is_needless(self, title):
        """Audio that is not stored is read again for statistics and fits, and when its units may have changed."""
        return self.store or (title.startswith("Labelling") and not self.speakers and self.apply != "speaker")

    def check_decoded(self, *, once):
        if not self.store and (self.speakers or self.apply == "speaker"):
            self.made = set()
        super().check_decoded(once=once)

    def compare(self, anew):
        out, ours, label_set = self.folder / "out", visible_files(self.folder / "out"), self.label_set
        codebook = km.Codebook.load(out / "models" / "codebook.npz")
        assert (len(codebook.centroids), codebook.kind.front_end, codebook.apply) == (
            self.k,
            self.front_end,
            self.apply,
        )
        run = self.run(self.site(anew, self.folder, use=out / "models" / "codebook.npz"))
        theirs = visible_files(anew / "out")
        is_rank = lambda name: Path(name).stem.count("_") == 2 and Path(name).stem[-1].isdigit()  # noqa: E731
        for name, content in theirs.items():
            assert name in ours, f"{name} is missing"
            assert is_rank(name) or ours[name] == content, f"{name} differs"
        for folder in ["labels", *["features"] * self.store, *["speaker_labels"] * self.speakers]:
            assert visible_files(out / folder).keys() == visible_files(anew / "out" / folder).keys()
        assert ("models/km.bin" in ours) == (self.apply == "none")
        for split in SPLITS:
            self.assert_listed(label_set / f"{split}.tsv", split)
            features = run.result(graph.FEATURES, split)
            if self.store:
                stored = read_shards(out / "features", self.shards, split)
                assert [own.tobytes() for own in stored] == [own.tobytes() for _, own in features]
            else:
                options = {"split": split, "front_end": self.front_end, "skip_bad": True, "reporter": self}
                features = km.extract(self.folder / split, anew / "frames", **options)
            speakers = run.result(graph.STATISTICS, split).speakers() if self.apply == "speaker" else {}
            expected = []
            for name, frames in features:
                moments = speakers.get(name.split("/")[0], codebook.moments)
                expected.append(
                    reference.nearest(moments.normalise(frames) if moments else frames, codebook.centroids)
                )
            assert read_lines(label_set / f"{split}.km") == [labels.tolist() for labels in expected]
        self.check_units(codebook.id)

    def check_units(self, codebook):
        """Units are renumbered only by other speech or other settings, and no run in between has had those."""
        state = {key for key in self.keys() if key[1].startswith("train")}, self.k, self.apply
        steps = itertools.takewhile(lambda step: step != "finished", reversed(self.taken))
        is_calm = not any(
            step.startswith(("new_", "meddle", "overtake", "spoil", "add", "exchange")) for step in steps
        )
        if self.fitted and self.fitted[0] == state and is_calm:
            assert codebook == self.fitted[1]
        self.fitted = state, codebook


class CommandWalk(Walk):
    """Of the one-step commands, whose outputs never depend on their history."""

    def __init__(self, *given):
        super().__init__(*given)
        self.replace, self.k = False, 6
        for name in ("mfcc", "wenet"):
            km.fit(self.folder / "train", 6, self.scratch / f"{name}.npz", front_end=name, effort="quick", threads=1)

    def settings(self):
        return [self.new_front_end, self.new_k]

    def new_front_end(self):
        self.front_end, self.replace = self.random.choice(["mfcc", "wenet"]), True

    def new_k(self):
        self.k = self.random.choice([5, 6, 7])

    def options(self, split):
        machine = {"skip_bad": True, "replace": self.replace, "reporter": self, "threads": 1}
        return {"split": split, "shards": self.shards, **machine}

    def run(self, out=None):
        out, codebook = out or self.folder / "out", self.scratch / f"{self.front_end}.npz"
        for split in SPLITS:
            options = self.options(split)
            km.extract(self.folder / split, out / "features", front_end=self.front_end, **options)
            km.label(self.folder / split, codebook, out / "of audio", **options)
            km.label(out / "features", codebook, out / "of features", forms="units", **options)
        km.cmvn(out / "features", out / "cmvn", per_speaker=True, **self.options("train"))
        km.fit(out / "features", self.k, out / "km.bin", effort="quick", **self.options("train"))
        km.fit(out / "features", 3, out / "speakers.npz", per_speaker=True, effort="quick", **self.options("train"))

    def run_rank(self, rank):
        out, options = self.folder / "out", self.options("train") | {"rank": rank}
        km.extract(self.folder / "train", out / "features", front_end=self.front_end, **options)
        km.label(self.folder / "train", self.scratch / f"{self.front_end}.npz", out / "of audio", **options)

    def harmed(self, path, deleted):
        if path.suffix in {".npy", ".km"}:
            self.forget(path.name[:5])
        self.replace |= not deleted

    def is_needless(self, _title):
        return True

    def compare(self, anew):
        self.replace, out = False, self.folder / "out"
        self.run(anew)
        ours, theirs = visible_files(out), visible_files(anew)
        assert [name for name in ours | theirs if ours.get(name) != theirs.get(name)] == []
        centroids = km.Codebook.load(self.scratch / f"{self.front_end}.npz").centroids
        for split in SPLITS:
            self.assert_listed(out / "of audio" / f"{split}.tsv", split)
            frames = read_shards(anew / "features", self.shards, split)
            expected = [reference.nearest(own, centroids).tolist() for own in frames]
            assert read_lines(out / "of audio" / f"{split}.km") == expected


def walk(kind, scratch, seed, rounds, clips=15):
    """Odd seeds keep even the smallest tables in files, as a large corpus does."""
    most = 2 if seed % 2 else _MOST_INLINE_ROWS
    with mock.patch.object(tables, "_MOST_INLINE_ROWS", most), mock.patch("os.fsync", bool):
        kind(scratch, seed, clips).go(rounds)


if __name__ == "__main__":
    for seed, kind in itertools.product(range(*map(int, sys.argv[1:3])), [ProjectWalk, CommandWalk]):
        with tempfile.TemporaryDirectory() as folder:
            print(kind.__name__, seed, flush=True)  # noqa: T201
            walk(kind, Path(folder), seed, rounds=10)
