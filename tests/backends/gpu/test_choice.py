from subprocess import CalledProcessError
from types import SimpleNamespace

import numpy as np
import pytest

from kmassets.backends.gpu import choice
from kmassets.backends.gpu.backend import TorchBackend
from kmassets.backends.gpu.check.cases import speech_like
from kmassets.backends.gpu.search import Search
from kmassets.core.errors import InputError
from kmassets.core.rows import Batch, Rows
from tests import reference

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")
FRAMES, CENTROIDS = np.split(speech_like(40, 6), [35])


@pytest.fixture
def fused():
    from kmassets.backends.gpu.fused import FusedSearch

    return FusedSearch


def labels_by(kernel):
    return TorchBackend(["cpu"], 10**9, kernel).labeller(CENTROIDS)(FRAMES)


def counts_by(kernel):
    return TorchBackend(["cpu"], 10**9, kernel).load(Rows([FRAMES])).tally(CENTROIDS, Batch(35, 35)).counts


def test_auto_is_triton_where_it_passes_and_is_proven_once(monkeypatch, fused, caplog):
    sizes, screen = [], fused.screen
    monkeypatch.setattr(fused, "screen", lambda self, rows: sizes.append(len(rows)) or screen(self, rows))
    for _ in range(2):
        np.testing.assert_array_equal(counts_by("auto"), np.bincount(reference.nearest(FRAMES, CENTROIDS)))
    assert sizes[1:] == [35, 35]
    assert not caplog.messages


@pytest.mark.parametrize(
    ("error", "clause"),
    [
        (RuntimeError("Failed to find C compiler. Please specify via CC"), "it needs a working C compiler"),
        (CalledProcessError(1, ["gcc", "main.c"]), "it needs a working C compiler"),
        (PermissionError(13, "Permission denied", "/.triton"), "Permission denied"),
        (None, "it gave wrong labels"),
    ],
)
def test_a_triton_that_fails_cannot_label(monkeypatch, fused, caplog, error, clause):
    def screen(self, rows):
        if error:
            raise error
        return (rows.half().float()[:, None] - self.bounds.given.half()).square().sum(dim=2).argmin(dim=1).int()

    monkeypatch.setattr(fused, "screen", screen)
    for _ in range(2):
        np.testing.assert_array_equal(labels_by("auto"), reference.nearest(FRAMES, CENTROIDS))
    (sentence,) = caplog.messages
    assert sentence.startswith("Going on with the slower torch kernel")
    assert clause in sentence
    with pytest.raises(InputError, match=f"^gpu_kernel: Triton cannot be used on cpu: .*{clause}"):
        labels_by("triton")


def test_wrong_sums_cannot_fit(monkeypatch):
    add_rows = Search.add_rows
    monkeypatch.setattr(Search, "add_rows", lambda self, table, rows, *rest: add_rows(self, table, rows + 1, *rest))
    with pytest.raises(InputError, match="cpu cannot be used: it gave wrong sums"):
        counts_by("torch")


def test_without_triton_auto_is_torch(monkeypatch, caplog):
    monkeypatch.setattr(choice, "find_spec", lambda _name: None)
    np.testing.assert_array_equal(labels_by("auto"), reference.nearest(FRAMES, CENTROIDS))
    assert not caplog.messages
    with pytest.raises(InputError, match="triton-windows"):
        labels_by("triton")


@pytest.mark.parametrize(("capability", "kernel"), [((7, 5), "Search"), ((8, 0), "FusedSearch")])
def test_auto_takes_triton_from_ampere_on(monkeypatch, capability, kernel):
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _device: capability)
    monkeypatch.setattr(choice, "Device", str)
    monkeypatch.setattr(choice, "prove", lambda *_: None)
    assert choice.choose_kernel("auto", SimpleNamespace(place="cuda:0"), None).__name__ == kernel
