import os
import time
from pathlib import Path

from kmassets.stages.fit import batches, finished_speakers
from tests.corpora import utterances, write_per_file


def test_a_dead_worker_is_an_error_and_finished_speakers_are_kept(kmassets, monkeypatch, tmp_path):
    source = write_per_file("f", {name: utterances(4, seed=ord(name)) for name in "abcdefgh"})
    command = "fit", source, "--per-speaker", "-k", 4, "--threads", 2, "-o"
    kmassets(*command, "undisturbed.npz")
    finished = tmp_path / ".kmassets" / "checkpoints" / "km.npz"

    def die_at_the_last(name, *arguments):  # In a worker, whose own module is not patched.
        if name != "h":
            return batches._fit_alone(name, *arguments)  # noqa: SLF001
        deadline = time.monotonic() + 30
        while len(list(finished.glob("*.npz"))) < 7 and time.monotonic() < deadline:
            time.sleep(0.05)
        return os._exit(1)

    with monkeypatch.context() as patch:
        patch.setattr(batches, "_WORTH_PROCESSES_SECONDS", 0)
        patch.setattr(finished_speakers, "_UNSTORED_SECONDS", 0)
        patch.setattr(batches, "_fit_alone", die_at_the_last)
        assert "A process that was fitting speakers died" in kmassets(*command, "km.npz", fails=True)
    assert not Path("km.npz").exists()
    assert "(1 fitted now)" in kmassets(*command, "km.npz")
    assert Path("km.npz").read_bytes() == Path("undisturbed.npz").read_bytes()
