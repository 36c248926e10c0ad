import os
from importlib.util import find_spec

import pytest

from kmassets.backends.gpu import choice

os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is first imported.


@pytest.fixture(autouse=True)
def nothing_proven_yet():
    choice._proven.cache_clear()  # noqa: SLF001


@pytest.fixture(params=["torch", "triton"])
def kernel(request, monkeypatch):
    """Unproven, since the interpreter is slow. test_choice.py has the proofs."""
    monkeypatch.setattr(choice, "prove", lambda *_: None)
    if request.param == "triton" and not find_spec("triton"):
        pytest.skip("Triton is not installed")
    return request.param
