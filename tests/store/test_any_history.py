"""Whatever was edited and run before, a one-step command leaves the bytes that it would write into an empty folder.

For more histories than the tests try: ``python -m tests.store.test_any_history FIRST_SEED END_SEED``.
"""

import contextlib
import io
import os
import random
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from kmassets.cli import main
from tests.corpora import visible_files, write_audio

RANK = re.compile(r"train_\d_\d\.\w+")
SOURCES = "audio", "kaldi", "audio.tar"
# Once asked for, these stay up to date for as long as their file is there.
LASTING = {
    "cmvn": {
        "--per-speaker": "train.speakers.npz",
        "--to kaldi": "cmvn.ark",
        "--to fairseq": "gcmvn.npz",
    },
    "label": {
        "--form espnet": "espnet/train*/*",
        "--form units": "train*.units",
        "--form jsonl": "jsonl/train.jsonl",
        "--form parquet": "parquet/train.parquet",
        "--subwords 20": "subwords*.model",
    },
}
CHOICES = {
    "features": [["", "--shards 2", "--shards 3"]],
    "cmvn": [["", "", "--percent 0.5"], ["", "--shards 2"]],
    "fit": [
        ["-k 4", "-k 4", "-k 5"],
        ["", "", "--seed 1"],
        ["", "--residual 2", "--per-speaker", "other --balance 0", "other --balance 0.5", "--percent 0.5"],
        ["", "", "--apply global"],
    ],
    "label": [["", "--shards 2", "--shards 3"]],
}


def run(line):
    result = CliRunner().invoke(main, [*line.split(), "--threads", "1", "--device", "cpu"], catch_exceptions=False)
    return result.exit_code, result.output


class History:
    """A corpus in three shapes in the current folder, and the random things that happen to it and to its outputs."""

    def __init__(self, seed):
        self.random, self.log, self.backups = random.Random(seed), [], {}
        self.source, self.lines = SOURCES[seed % 3], {}
        self.clips = [Path("audio", speaker, f"{take}.wav") for speaker in ("ann", "bo") for take in range(4)]
        for clip in [*self.clips, Path("other/0.wav")]:
            self.record(clip)
        self.speakers, self.ends, self.edited = {}, {}, set()
        self.write_lists()
        self.command("fit")

    def record(self, clip):
        write_audio(clip, 0.3, self.random.randrange(10**6))

    def write_lists(self):
        names = {f"{clip.parent.name}-{clip.stem}": clip for clip in sorted(self.clips)}
        Path("kaldi").mkdir(exist_ok=True)
        for file, line in {
            "wav.scp": lambda clip, _: clip,
            "utt2spk": lambda clip, _: self.speakers.get(clip, clip.parent.name),
            "segments": lambda clip, name: f"{name} 0 {self.ends.get(clip, 0.3)}",
        }.items():
            Path("kaldi", file).write_text("".join(f"{name} {line(clip, name)}\n" for name, clip in names.items()))
        with tarfile.open("audio.tar", "w") as tar:
            for name, clip in names.items():
                speaker = f'{{"speaker": "{self.speakers.get(clip, clip.parent.name)}"}}'.encode()
                for suffix, content in {"wav": clip.read_bytes(), "json": speaker}.items():
                    member = tarfile.TarInfo(f"{name}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))

    def edit_input(self):
        one, other = self.random.sample(self.clips, 2)
        match how := self.random.choice(["record", "add", "remove", "exchange", "speaker", "segment", "other"]):
            case "record":
                self.record(one)
            case "add":
                self.clips.append(one.with_stem(f"n{len(self.log)}"))
                self.record(self.clips[-1])
            case "remove" if len(self.clips) > 6:
                self.clips.remove(one)
                one.unlink()
            case "exchange":
                exchange(one, other)
            case "speaker":
                self.speakers[one] = "cy"
            case "segment":
                self.ends[one] = 0.2
            case "other":
                self.record(Path("other/0.wav"))
        self.log.append(f"{how} {one} {other}")
        self.write_lists()

    def harm_output(self, folder):
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file() and "locks" not in path.parts)
        if not (visible := [path for path in paths if ".kmassets" not in path.parts]):
            return
        path, other = self.random.choices(visible, k=2)
        self.edited |= {str(own.relative_to(folder)) for own in (path, other)}
        match how := self.random.choice(["delete", "truncate", "exchange", "restore", "restore all"]):
            case "delete" if path.name != "cmvn.ark":  # No option asks for the speakers' archive without it.
                path.unlink()
            case "truncate":
                os.truncate(path, path.stat().st_size // 2)
            case "exchange":
                exchange(path, other)
            case "restore" if earlier := [own for copy in self.backups[folder] if (own := copy / path.name).exists()]:
                shutil.copy2(self.random.choice(earlier), path)
            case "restore all":
                shutil.rmtree(folder)
                shutil.copytree(self.random.choice(self.backups[folder]), folder)
        self.log.append(f"{how} {path}")

    def command(self, name):
        """Half of the time, with the options that it had last."""
        if name not in self.lines or self.random.random() < 0.5:
            stored = name != "features" and "features" in self.lines and self.random.random() < 0.3
            words = [self.random.choice(own) for own in CHOICES[name]]
            words += [option for option in LASTING.get(name, ()) if self.random.random() < 0.25]
            words = [word for word in words if not (stored and "shards" in word)]
            self.lines[name] = " ".join([name, "features" if stored else self.source, *words])
        line = self.lines[name] + {"label": " --model fit/km.npz"}.get(name, "") + " -o {}"
        line += "/km.npz" * (name == "fit")
        before = visible_files(name)
        self.log.append(line.format(name))
        failed, said = run(line.format(name))
        if failed and "--replace" in said:
            self.log.append(said)
            failed, said = run(line.format(name) + " --replace")
        self.log.append(said)
        after = visible_files(name)
        assert failed or "Wrote" in said or after == before, "It wrote in silence."
        lasting = [option for option, pattern in LASTING.get(name, {}).items() if any(Path(name).glob(pattern))]
        lasting = [option for option in lasting if option not in line]
        fresh_failed, fresh_said = run(" ".join([line.format("fresh"), *(() if failed else lasting)]))
        self.log.append(f"fresh: {fresh_said}") if fresh_failed else None
        assert bool(failed) == bool(fresh_failed)
        if not failed:
            fresh = {
                file: content.replace(b"/fresh/", f"/{name}/".encode())
                for file, content in visible_files("fresh").items()
            }
            for file in after.keys() - fresh.keys():  # An edited file that is no longer made is the user's.
                if file in self.edited and (file in said.partition("Out of date")[2] or RANK.fullmatch(file)):
                    Path(name, file).unlink()
                    del after[file]
            differing = [file for file in {*after, *fresh} if after.get(file) != fresh.get(file)]
            assert not differing, differing
            self.backups.setdefault(name, []).append(shutil.copytree(name, Path(f"backups/{len(self.log)}")))
        shutil.rmtree("fresh", ignore_errors=True)

    def go_on(self, steps):
        for _ in range(steps):
            name = self.random.choice(["features", "cmvn", "fit", "label", "label"])
            if self.random.random() < 0.4:
                self.edit_input()
            if name in self.backups and self.random.random() < 0.4:
                self.harm_output(name)
            self.command(name)


def exchange(one, other):
    if one != other:
        one.rename("spare")
        other.rename(one)
        Path("spare").rename(other)


def live_through(seed, steps):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        history = History(seed)
        try:
            history.go_on(steps)
        except Exception as error:
            error.add_note("\n".join([f"Seed {seed}:", *history.log[-12:]]))
            raise


@pytest.mark.parametrize("seed", range(3))
def test_any_history_ends_in_the_bytes_of_a_fresh_run(seed):
    live_through(seed, 12)


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        live_through(number, 30)
