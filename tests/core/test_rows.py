import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.rows import Batch, Rows


@given(st.integers(1, 2000), st.integers(0, 10**12), st.integers(0, 2**64), st.integers(0, 1000))
def test_a_batch_takes_one_row_from_each_stretch(size, more, seed, turn):
    batch = Batch(size + more, size, seed, turn)
    positions, width = batch.positions(), batch.count / size
    assert (np.diff(positions, prepend=-1, append=batch.count) > 0).all()
    assert np.abs(positions - (np.arange(size) + 0.5) * width).max() <= width / 2 + 1
    np.testing.assert_array_equal(np.concatenate(list(batch.chunks(300))), positions)


def test_turns_visit_every_row_before_any_comes_again():
    rows = np.concatenate([Batch(700, 100, 5, turn).positions() for turn in range(7)])
    assert sorted(rows) == list(range(700))


@given(st.lists(st.integers(0, 50), max_size=6), st.lists(st.integers(0, 19), max_size=30))
def test_arrays_count_as_one(cuts, positions):
    frames, sample, positions = np.arange(100, dtype=np.int16).reshape(50, 2), Batch(50, 20), np.array(positions, int)
    rows = Rows(np.split(frames, sorted(cuts)), sample, weights=np.arange(50.0))
    np.testing.assert_array_equal(rows.take(positions), frames[sample.positions()][positions])
    np.testing.assert_array_equal(rows.weights_at(positions), sample.positions()[positions])
