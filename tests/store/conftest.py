import pytest

from kmassets.corpus.shards import audio


@pytest.fixture
def decoded(monkeypatch):
    """The id of each utterance that goes through a front end."""
    ids, real = [], audio._extract
    monkeypatch.setattr(audio, "_extract", lambda *given: (ids.append(given[1].id), real(*given))[1])
    return ids
