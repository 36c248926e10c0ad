import sys
import types

from kmassets.core.arrays import from_torch


def test_a_value_passes_while_another_thread_is_importing_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", types.ModuleType("torch"))
    assert from_torch(16000) == 16000
