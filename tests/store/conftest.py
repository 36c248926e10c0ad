import pytest

from kmassets.corpus.shards import audio
from kmassets.corpus.shards.audio import _extract


@pytest.fixture
def decoded(monkeypatch):
    """The id of each utterance that goes through a front end."""
    ids = []
    monkeypatch.setattr(audio, "_extract", lambda *given: (ids.append(given[1].id), _extract(*given))[1])
    return ids
