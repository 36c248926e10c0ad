import os
from importlib.util import find_spec

import pytest

os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is first imported.


@pytest.fixture(scope="session", params=["torch", "triton"])
def kernel(request):
    if request.param == "triton" and not find_spec("triton"):
        pytest.skip("Triton is not installed")
    return request.param
