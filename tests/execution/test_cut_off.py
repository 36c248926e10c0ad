"""A worker that Ray has given up may live on, and still reach the shared disk."""

from contextlib import ExitStack

import kmassets as km
from kmassets.execution.executor import Executor
from tests.corpora import visible_files, write_voices


def test_a_worker_that_was_given_up_cannot_write_into_the_published_shard(tmp_path, monkeypatch):
    audio, call, left_open = write_voices(tmp_path / "audio"), Executor.call, []
    km.extract(audio, tmp_path / "undisturbed")

    def redone(self, work, shards, scratch, advance, *, writes=False):
        if writes:
            call(self, work, shards, scratch, advance)
            left_open.extend(files.enter_context(path.open("r+b")) for path in scratch.iterdir())
        return call(self, work, shards, scratch, advance)

    monkeypatch.setattr(Executor, "call", redone)
    with ExitStack() as files:
        km.extract(audio, tmp_path / "redone")
        for file in left_open:
            file.truncate(0)
    assert left_open
    assert visible_files(tmp_path / "redone") == visible_files(tmp_path / "undisturbed")
