"""Where a project cuts its list into ranks."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from kmassets.corpus.cuts import fairseq_cuts, kept_cuts

lists = st.lists(st.integers(0, 200).map("{:03}".format), unique=True, max_size=80)
counts = st.integers(1, 12)


def ranks_of(ids, cuts):
    return [ids[start:stop] for start, stop in pairwise(cuts)]


def is_too_large(rank, ids, nshard):
    return len(rank) * nshard >= max(2 * len(ids), len(ids) + 2 * nshard)


@given(lists, lists, counts)
def test_any_list_is_cut_into_fair_ranks_that_then_stay(before, now, nshard):
    cuts = kept_cuts(now, ranks_of(before, fairseq_cuts(len(before), nshard)))
    ranks = ranks_of(now, cuts)
    assert (len(ranks), [name for rank in ranks for name in rank]) == (nshard, now)
    assert not any(is_too_large(rank, now, nshard) for rank in ranks)
    assert kept_cuts(now, ranks) == cuts


@given(lists.filter(bool), counts, st.data())
def test_removing_or_adding_an_utterance_changes_one_rank(ids, nshard, data):
    before, place = ranks_of(ids, fairseq_cuts(len(ids), nshard)), data.draw(st.integers(0, len(ids) - 1))
    for now in (ids[:place] + ids[place + 1 :], [*ids[:place], "new", *ids[place:]]):
        after = ranks_of(now, kept_cuts(now, before))
        assert sum(old != new for old, new in zip(before, after, strict=True)) == 1 or len(ids) < 2 * nshard


@given(st.integers(4, 12), st.integers(0, 11))
def test_a_rank_that_keeps_growing_is_evened_out_now_and_then(nshard, growing):
    ids = [f"{number:04}" for number in range(20 * nshard)]
    ranks, rewritten = ranks_of(ids, fairseq_cuts(len(ids), nshard)), 0
    for number in range(100):
        ids.insert(20 * (growing % nshard) + 1, f"new {number}")
        before, ranks = ranks, ranks_of(ids, kept_cuts(ids, ranks))
        rewritten += sum(old != new for old, new in zip(before, ranks, strict=True))
        assert not any(is_too_large(rank, ids, nshard) for rank in ranks)
    assert rewritten < 150
