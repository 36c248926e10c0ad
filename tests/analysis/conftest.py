from pathlib import Path

import numpy as np
import pytest
import soundfile

HOSTILE = "<script>", "<img src=x onerror=alert(1)>", "张 三"
REPORT = "report", "a.km", "--model", "m.npy"


def save_lines(path, lines):
    Path(path).write_text("".join(" ".join(map(str, line)) + "\n" for line in lines), encoding="utf-8")


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples, rate)).argmax()


@pytest.fixture
def tones(kmassets):
    """Someone else's labels at 50 Hz, of 8 kHz audio in which unit u is a tone of 300 (u + 1) Hz."""
    rng = np.random.default_rng(0)
    lines = [rng.permutation(5).repeat(10) for _ in HOSTILE]
    for speaker, line in zip(HOSTILE, lines, strict=True):
        Path(speaker).mkdir()
        hertz = 300 * (line.repeat(160) + 1)
        soundfile.write(f"{speaker}/a.wav", 0.5 * np.sin(2 * np.pi * hertz * np.arange(8000) / 8000), 8000)
    Path("a.tsv").write_text(
        f"{Path.cwd()}\n" + "".join(f"{name}/a.wav\t8000\n" for name in HOSTILE), encoding="utf-8"
    )
    save_lines("a.km", lines)
    save_lines("a.phn", [np.array(["</script>", "b", "c", "c", "3"])[line.repeat(2)] for line in lines])
    np.save("m.npy", np.eye(6, dtype=np.float32))
    return lambda *more: kmassets(*REPORT, "--rate", 50, "--reference", "a.phn", *more)
