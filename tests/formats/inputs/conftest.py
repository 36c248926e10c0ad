import gzip

import pytest


@pytest.fixture
def write(tmp_path):
    """Write a file under the test's folder, with no translation of line ends."""

    def write(name, content=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content.encode() if isinstance(content, str) else content
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return path

    return write
