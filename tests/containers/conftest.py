import pytest

from benchmarks.packing import CONTAINERS
from tests.corpora import write_audio


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """(key, speaker, file) of six flac files, in the order of their folder."""
    folder = tmp_path_factory.mktemp("loose")
    found = [(f"{who}-{take}", who, folder / who / f"{who}-{take}.flac") for who in ("ann", "bo") for take in range(3)]
    for seed, (_, _, file) in enumerate(found):
        write_audio(file, 0.4 + 0.05 * seed, seed)
    return found


@pytest.fixture(scope="session")
def packed(recordings, tmp_path_factory):
    """A folder of two archives for each kind of container. Tests copy one before they change it."""
    folders = {name: tmp_path_factory.mktemp("packed") for name in CONTAINERS}
    for name, folder in folders.items():
        CONTAINERS[name](recordings, folder, 3)
    return folders


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KMASSETS_WORK", str(tmp_path / ".work"))
