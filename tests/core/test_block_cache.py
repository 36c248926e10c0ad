from hypothesis import given
from hypothesis import strategies as st
from pytest import MonkeyPatch  # noqa: PT013

from kmassets.core import block_cache
from kmassets.core.block_cache import BlockCache


def block(key):
    return bytes([key]) * (5 + key % 6)


def small(patch, folder):
    patch.setenv("KMASSETS_WORK", str(folder))
    patch.setattr(block_cache, "MEMORY_BYTES", 20)
    patch.setattr(block_cache, "DISK_BYTES", 240)


@given(st.lists(st.integers(0, 99), max_size=150))
def test_it_gives_the_right_block_or_none_and_stays_within_its_room(tmp_path_factory, keys):
    with MonkeyPatch.context() as patch:
        small(patch, tmp_path_factory.getbasetemp())
        cache = BlockCache()
        with cache.using_disk():
            for key in keys:
                assert cache.get(key) in {None, block(key)}
                cache.put(key, block(key))
            kept = {key: cache.get(key) for key in keys if cache.get(key)}
        assert kept == {key: block(key) for key in kept}
        assert sum(map(len, kept.values())) <= 20 + 240
        assert len(set(keys)) > 16 or kept.keys() == set(keys)
        assert sum(len(cache.get(key) or b"") for key in set(keys)) <= 20  # The disk is given back.


def test_a_folder_that_cannot_be_written_only_loses_blocks(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    small(monkeypatch, tmp_path / "file/work")
    cache = BlockCache()
    with cache.using_disk():
        for key in range(9):
            cache.put(key, block(key))
        assert (cache.get(0), cache.get(8)) == (None, block(8))
