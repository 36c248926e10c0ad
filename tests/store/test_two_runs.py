"""One run does a rank while another is about to."""

import pytest

import kmassets as km
from kmassets.stages import ranks
from tests.corpora import write_voices


@pytest.mark.usefixtures("kmassets")
def test_a_rank_that_another_run_has_just_written_is_not_foreign(monkeypatch):
    write_voices("audio")
    real, others = ranks.require_replaceable, []

    def overtaken(*arguments):
        monkeypatch.setattr(ranks, "require_replaceable", real)
        others.append(km.extract("audio", "f", shards=2))
        real(*arguments)

    monkeypatch.setattr(ranks, "require_replaceable", overtaken)
    assert [km.extract("audio", "f", shards=2).id] == [other.id for other in others]
