import math
from collections import Counter
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import homogeneity_score, mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from kmassets.core import pair_counts
from kmassets.core.pair_counts import PairCounts
from kmassets.core.quality import UnitCounts, agreement, usage_figures


def counted(lines):
    counts = UnitCounts()
    for line in lines:
        # A block for each label, and an empty one for the end, put a seam everywhere.
        for label in line:
            counts.add(np.array([label], np.int32), np.zeros(0, np.int64))
        counts.add(np.zeros(0, np.int32), np.zeros(1, np.int64))
    return counts


@given(st.lists(st.lists(st.integers(0, 3), max_size=6), max_size=6))
def test_unit_counts_do_not_depend_on_blocks(lines):
    whole = UnitCounts()
    labels = [label for line in lines for label in line]
    whole.add(np.array(labels, np.int32), np.cumsum([len(line) for line in lines], dtype=np.int64))
    for counts in (counted(lines), whole):
        assert Counter(dict(enumerate(counts.frames))) == Counter(labels)
        assert Counter(dict(enumerate(counts.runs))) == Counter(unit for line in lines for unit, _ in groupby(line))
        assert counts.utterances == len(lines)


def test_usage_worked_by_hand():
    assert usage_figures(counted([[0, 0, 0, 1, 1], [0, 3, 3]]), k=8, rate=50) == pytest.approx(
        {
            "utterances": 2,
            "frames": 8,
            "k": 8,
            "units_used": 3,
            "entropy": 1.5,
            "perplexity": 2**1.5,
            "imbalance": 3,
            "mean_run_length": 2,
            "rate": 50,
            "bitrate": 75,
            "bitrate_deduplicated": 37.5,
        }
    )


@pytest.mark.parametrize("expected_frames", [0, 10**6])
@pytest.mark.parametrize("shape", [(2, 3), (40, 100), (300, 7)])
def test_dense_and_sparse_tables_agree_with_scikit_learn(monkeypatch, shape, expected_frames):
    monkeypatch.setattr(pair_counts, "_LEAST_BATCH", 100)
    monkeypatch.setattr(pair_counts, "_CELLS_AT_ONCE", 37)
    random = np.random.default_rng(0)
    phones = random.integers(shape[0], size=3000, dtype=np.int32)
    units = (phones + random.geometric(0.4, 3000).astype(np.int32)) % shape[1]
    table = PairCounts(*shape, expected_frames)
    for part in np.array_split(np.arange(3000), 41):
        table.add(phones[part], units[part])
    measured, matrix = agreement(table), contingency_matrix(phones, units)
    np.testing.assert_array_equal(table.select(np.unique(phones)[:0:-1], np.unique(units)), matrix[:0:-1])
    assert measured.mutual_information * math.log(2) == pytest.approx(mutual_info_score(phones, units), abs=1e-12)
    assert measured.normalised_information == pytest.approx(homogeneity_score(phones, units), abs=1e-12)
    assert measured.class_purity == matrix.max(axis=0).sum() / 3000
    assert measured.unit_purity == matrix.max(axis=1).sum() / 3000


def test_a_vast_table_holds_only_what_it_has_seen():
    table, labels = PairCounts(2**20, 2**24, 10**12), np.array([0, 2**20 - 1], np.int32)
    table.add(labels, labels * 16)
    assert [part.tolist() for part in next(table.cells())] == [labels.tolist(), (labels * 16).tolist(), [1, 1]]


def test_a_cell_counts_past_32_bits():
    table = PairCounts(1, 1, 1)
    vars(table)["_dense"][0] = table.total = 2**32 - 1  # Adding so many would take minutes.
    table.add(np.zeros(2, np.int32), np.zeros(2, np.int32))
    assert table.select([0], [0]) == 2**32 + 1
