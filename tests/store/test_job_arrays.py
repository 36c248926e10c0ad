"""What the tasks of a job array hold, and what they leave behind."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kmassets as km
from kmassets.corpus.input import Input, open_corpus
from kmassets.store.locks import locked
from tests.corpora import write_audio


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_rank_holds_only_its_own_utterances():
    Path("list.tsv").write_text("/audio\n" + "".join(f"{n}.wav\t16000\n" for n in range(48_000)))
    corpus, held = open_corpus(Input(Path("list.tsv"), nshard=8)), []
    tracemalloc.start()
    for ranks in [0], None:
        corpus.shards(ranks)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[0] > 10**6
    assert held[0] < held[1] / 3


def test_what_a_killed_rank_of_another_count_left_is_removed():
    write_audio(Path("audio/a.wav"))
    left = [Path(f"feat/.kmassets/drafts/{name}/0.partial") for name in ("train_1_8", "train_2_8", "valid_1_8")]
    for path in left:
        path.parent.mkdir(parents=True)
        path.touch()
    with locked(Path("feat"), "train_2_8"), ThreadPoolExecutor(1) as pool:  # That rank is still running.
        pool.submit(km.extract, "audio", "feat", shards=2).result()
    assert [path.exists() for path in left] == [False, True, True]
