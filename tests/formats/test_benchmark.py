from benchmarks.formats import time_formats
from kmassets.formats.labels import LABEL_FORMS
from kmassets.formats.statistics import STATISTICS_FORMATS


def test_every_format_is_timed_and_nothing_is_left(tmp_path):
    rows = time_formats(tmp_path, 0.001)
    expected = {f"write {name} labels" for name in LABEL_FORMS}
    expected |= {f"{verb} {name} statistics" for name in STATISTICS_FORMATS for verb in ("read", "write")}
    assert expected <= {row["work"] for row in rows}
    assert all(row["seconds"] > 0 and row["floor_s"] > 0 for row in rows)
    assert not list(tmp_path.iterdir())
