"""Race the filter banks against whole-utterance torch operations, with equal threads."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import soundfile
import torch
from torch.nn import functional

from benchmarks.report import seconds, table, verdict
from benchmarks.workloads import HELD_OUT, recordings
from kmassets.frontends import describe, open_front_end

FILTER_BANK_RACES = {"mfcc": {}, "wenet": {}, "funasr": {"lfr_m": 7, "lfr_n": 6}, "espnet": {}}


def measure(run):
    paths = recordings(run, HELD_OUT)
    files = paths[:3] if run.small else paths
    for row in race_filter_banks(files, run.threads):
        yield {**row, "files": len(files), "target": 3}


def render(rows):
    return table([_cells(row) for row in rows])


def _cells(row):
    ratio = row["peer_s"] / row["ours_s"]
    return {
        "Work": row["work"],
        "Utterances": row["files"],
        "Peer": row["peer"],
        "Its seconds": seconds(row["peer_s"]),
        "Ours": seconds(row["ours_s"]),
        "Ratio": f"{ratio:.2f}x",
        "Target": verdict(ratio, row["target"]),
    }


def race_filter_banks(paths, threads, repeats=3):
    """Samples in memory to frames, for each front end. ``paths`` are 16 kHz mono files of a window or more."""
    waveforms = [soundfile.read(path, dtype="float32")[0] for path in paths]
    rows = []
    for name, options in FILTER_BANK_RACES.items():
        quiet = {"dither": 0} if name == "funasr" else {}  # Each side draws its own noise.
        ours, peer = _pair(name, options | quiet)
        for waveform in waveforms:
            # Both round in float32, which the logarithm magnifies in the odd band far weaker than its frame.
            errors = np.abs(ours(waveform) - peer(waveform))
            assert errors.mean() < 1e-4, f"{name} differs by {errors.mean()} on average"
            assert errors.max() < 0.5, f"{name} differs by up to {errors.max()}"
        ours, peer = _pair(name, options)
        rows += _race(f"{name} front end", "torch operations", ours, peer, waveforms, threads, repeats)
    return rows


def _race(work, peer_name, ours, peer, inputs, threads, repeats):
    """A row for the peer as it is usually run, on torch's own threads, and one for it run the way that we run."""
    ours_s = _best(ours, inputs, repeats, workers=threads, torch_threads=1)
    peers = {peer_name: _best(peer, inputs, repeats, workers=1, torch_threads=threads)}
    if threads > 1:
        peers[f"{peer_name}, an utterance a thread"] = _best(peer, inputs, repeats, workers=threads, torch_threads=1)
    return [{"work": work, "peer": name, "ours_s": ours_s, "peer_s": taken} for name, taken in peers.items()]


def _best(function, inputs, repeats, *, workers, torch_threads):
    before, times = torch.get_num_threads(), []
    torch.set_num_threads(torch_threads)
    with ThreadPoolExecutor(workers) as pool:
        for _ in range(repeats):
            start = time.perf_counter()
            for _frames in pool.map(function, inputs):
                pass
            times.append(time.perf_counter() - start)
    torch.set_num_threads(before)
    return min(times)


def _pair(name, options):
    kind = describe(name, options)
    front_end = open_front_end(kind)

    def ours(waveform):
        return next(front_end.transform([(waveform, True)], "utterance"))

    return ours, _torch_espnet() if name == "espnet" else _torch_front_end(SimpleNamespace(**kind.options))


def _torch_espnet():
    """The steps of ESPnet's default front end, with the constants worked out once."""
    from transformers.audio_utils import mel_filter_bank

    window = torch.hann_window(512)
    filters = torch.from_numpy(mel_filter_bank(257, 80, 0, 8000, 16000, "slaney", "slaney")).float()

    def frames(waveform):
        spectrum = torch.stft(torch.from_numpy(waveform), 512, 128, window=window, return_complex=True).T
        return ((spectrum.real**2 + spectrum.imag**2) @ filters).clamp(min=1e-10).log().numpy()

    return frames


def _torch_front_end(options):
    """The steps of torchaudio's Kaldi functions at 16 kHz, with the constants worked out once."""
    window = torch.hamming_window(400, periodic=False)
    if options.window == "povey":
        window = torch.hann_window(400, periodic=False) ** 0.85
    bins = torch.log1p(torch.arange(257, dtype=torch.float64) * 31.25 / 700)[:, None]
    edges = torch.linspace(np.log1p(20 / 700), np.log1p(8000 / 700), options.n_mels + 2, dtype=torch.float64)
    filters = (torch.minimum(bins - edges[:-2], edges[2:] - bins) / (edges[1] - edges[0])).clamp(min=0).float()
    order = torch.arange(options.cepstra)
    dct = torch.cos(torch.pi / options.n_mels * (torch.arange(options.n_mels)[:, None] + 0.5) * order)
    dct *= (torch.where(order > 0, 2, 1) / options.n_mels).sqrt() * (1 + 11 * torch.sin(torch.pi * order / 22))
    return partial(_torch_frames, options=options, window=window, filters=filters, dct=dct)


def _torch_frames(waveform, *, options, window, filters, dct):
    frames = (torch.from_numpy(waveform) * options.scale).unfold(0, 400, 160)
    if options.dither:
        frames = frames + options.dither * torch.randn(frames.shape)
    frames = frames - frames.mean(1, keepdim=True)
    frames = frames - options.preemphasis * torch.cat([frames[:, :1], frames[:, :-1]], dim=1)
    power = torch.fft.rfft(frames * window, 512).abs().square()
    values = (power @ filters).clamp(min=torch.finfo(torch.float32).eps).log()
    groups = [values @ dct if options.cepstra else values]
    for _ in range(options.deltas):
        padded = functional.pad(groups[-1].T, (2, 2), mode="replicate").T
        groups.append((padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10)
    values = torch.cat(groups, dim=1) if options.deltas else groups[0]
    if options.lfr_m > 1:
        rows = torch.arange(0, len(values), options.lfr_n)[:, None] + torch.arange(options.lfr_m)
        values = values[(rows - (options.lfr_m - 1) // 2).clamp(0, len(values) - 1)].flatten(1)
    return values.numpy()
