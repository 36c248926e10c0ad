import numpy as np
import pytest
from sklearn.cluster import KMeans

from kmassets.core.corpus import Utterance
from kmassets.frontends import describe, open_front_end
from kmassets.project.demo_corpus import PHONES, VOICES, write_demo_corpus


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo_corpus(folder)
    return folder


def frames_and_phones(corpus, split):
    front_end, frames, phones = open_front_end(describe("mfcc")), [], []
    reference = dict(line.split("\t") for line in (corpus / f"{split}.phones.tsv").read_text().splitlines())
    for path in sorted(corpus.glob(f"{split}/*/*.wav")):
        frames += front_end.extract(Utterance(path.stem, str(path)))
        phones += [list(PHONES).index(phone) for phone in reference.pop(path.stem).split(",")]
        assert sum(map(len, frames)) == len(phones)
    assert not reference
    assert {path.name for path in (corpus / split).iterdir()} == set(VOICES)
    return np.concatenate(frames), np.array(phones)


def test_clusters_of_mfcc_name_the_phones_of_held_out_speech(corpus):
    (train, train_phones), (valid, valid_phones) = (frames_and_phones(corpus, split) for split in ("train", "valid"))
    model = KMeans(50, n_init=1, random_state=0).fit(train)
    counts = np.zeros((50, len(PHONES)))
    np.add.at(counts, (model.labels_, train_phones), 1)
    chance = np.bincount(valid_phones).max() / len(valid_phones)
    assert chance < 0.3
    assert np.mean(counts.argmax(1)[model.predict(valid)] == valid_phones) > 0.85


def test_the_corpus_is_the_same_every_time(corpus, tmp_path):
    write_demo_corpus(tmp_path)
    first, second = ({path.name: path.read_bytes() for path in root.rglob("*.*")} for root in (corpus, tmp_path))
    assert len(first) == 62
    assert first == second
