"""Runs that share an output folder do not wait for each other for ever, or remove what the other reads."""

import logging
import threading

import numpy as np
import pytest

import kmassets as km
from benchmarks.toy_project import write_tones
from kmassets.backends.compute import Compute
from kmassets.backends.cpu.backend import CpuBackend
from kmassets.backends.gpu import handout
from kmassets.project import graph
from kmassets.project.run import Run
from kmassets.stages.fit.saved_progress import using
from kmassets.stages.label import ranks
from tests import reference
from tests.corpora import read_lines, utterances, write_shards
from tests.project.site import Site


@pytest.mark.parametrize("order", [(None, 1), (1, None)])
def test_label_beside_one_of_its_ranks_on_one_gpu(tmp_path, monkeypatch, order):
    monkeypatch.setattr(handout, "lock_folder", lambda: tmp_path)
    monkeypatch.setattr(handout, "visible_gpus", lambda: {"cuda:0": "a"})
    monkeypatch.setattr(handout, "try_gpu", lambda *_: None)
    monkeypatch.setattr(Compute, "backend_on", lambda *_: CpuBackend(1))
    has_gpu, is_awaited, real = threading.Event(), threading.Event(), ranks.write_lines
    monkeypatch.setattr(logging.getLogger("kmassets"), "warning", lambda *_: is_awaited.set())
    monkeypatch.setattr(ranks, "write_lines", lambda *a: (has_gpu.set(), is_awaited.wait(60), real(*a))[2])
    write_shards(tmp_path / "f", matrices := utterances(), 2)
    np.save(tmp_path / "km.npy", centroids := matrices[0][:4])
    paths, finished = [tmp_path / name for name in ("f", "km.npy", "l")], []

    def start(rank):
        (thread := threading.Thread(target=lambda: finished.append(km.label(*paths, rank=rank)), daemon=True)).start()
        assert has_gpu.wait(60)
        return thread

    for thread in list(map(start, order)):
        thread.join(60)
    assert (len(finished), is_awaited.is_set()) == (2, True)
    assert read_lines(tmp_path / "l/train.km") == [reference.nearest(own, centroids).tolist() for own in matrices]


@pytest.mark.parametrize("step", [graph.LABELS, graph.MERGED], ids=["features", "labels"])
def test_ranks_that_another_run_has_replaced_are_not_mixed_in(tmp_path, step):
    site = Site(tmp_path / "p", 2).run()
    (site.out / "labels" / "train.km").unlink()
    run = Run(site.project)
    run.result(graph.FEATURES if step is graph.LABELS else graph.LABELS)
    write_tones(site.folder / "train", "a", [5])
    km.Project(site.folder).run(rank=0)
    with pytest.raises(km.KmassetsError, match="replaced by another run"), site.project.executor() as executor:
        run.make([step], executor, {"train": [0, 1]})
    assert not (site.out / "labels" / "train.km").exists()
    site.run().assert_exact("train")


def test_a_sample_that_another_run_reads_is_not_removed(tmp_path):
    site = Site(tmp_path / "p", 2, features={"store": False}).run()
    (theirs := site.project.sample_folder / "sample_0_1.npy").parent.mkdir()
    theirs.touch()
    with using(theirs.parent):
        site.run()
    assert theirs.exists()
    site.run()
    assert not theirs.parent.exists()
