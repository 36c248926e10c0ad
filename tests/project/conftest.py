import pytest

from tests.project.site import Site


@pytest.fixture
def site(tmp_path):
    """A finished project."""
    return Site(tmp_path / "p", speakers={"k": 4}).run()
