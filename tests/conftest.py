import os
import socket
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from kmassets.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# No test may ask a cloud's metadata service, use anyone's credentials, or reach a real store. Unless a test starts a
# server, S3 is a port of our own that nothing listens on.
NO_STORE = socket.socket()
NO_STORE.bind(("127.0.0.1", 0))
for variable in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_", "GOOGLE_APPLICATION_"))]:
    del os.environ[variable]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    AWS_ENDPOINT_URL=f"http://127.0.0.1:{NO_STORE.getsockname()[1]}",
    AWS_ACCESS_KEY_ID="made-up-key-id",
    AWS_SECRET_ACCESS_KEY="made-up-secret-key",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_MAX_ATTEMPTS="1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    BOTO_CONFIG=os.devnull,
    FSSPEC_CONFIG_DIR=os.devnull,
)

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
