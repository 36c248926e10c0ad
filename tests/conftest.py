import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from kmassets.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """Real speech and real files of other tools, kept beside the checkout."""
    if not SHARED_DATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the real test data is not at {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture
def kmassets(tmp_path, monkeypatch):
    """Runs a command line in this process, in a fresh folder, and returns what it printed.

    With ``fails=True`` the command must end in one of our own errors: a non-zero exit and no traceback.
    """
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result.output

    return run
