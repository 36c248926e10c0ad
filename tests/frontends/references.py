"""What the toolkits compute, by other means than ours: whole signals, in float64."""

import math

import kaldi_native_fbank as knf
import numpy as np
import scipy.signal
import scipy.special


def sinc_resampled(samples, from_rate, to_rate):
    """torchaudio's default: a sinc at 0.99 of the lower Nyquist, under a Hann window six zero crossings to a side."""
    common = math.gcd(from_rate, to_rate)
    period_in, period_out = from_rate // common, to_rate // common
    periods, places = np.divmod(np.arange(-(-len(samples) * to_rate // from_rate)), period_out)
    times = (periods + (places / period_out).astype(np.float32).astype(float)) * period_in
    cutoff = 0.99 * min(1, to_rate / from_rate)
    reach, result = math.ceil(6 / cutoff) + 2, np.zeros(len(times))
    padded = np.pad(samples.astype(float), reach + 1)
    for tap in range(-reach, reach):
        index = times.astype(int) + tap
        crossings = (index - times) * cutoff
        hann = np.where(np.abs(crossings) < 6, 0.5 + 0.5 * np.cos(np.pi * crossings / 6), 0)
        result += padded[index + reach + 1] * cutoff * np.sinc(crossings) * hann
    return result


def kaiser_resampled(samples, from_rate, to_rate):
    """resampy's kaiser_best: a table of 8,192 values to a zero crossing, read outwards in whole steps."""
    grid, rolloff, scale = np.arange(50 * 8192 + 1), 0.9173473712608761, min(1, to_rate / from_rate)
    window = scipy.special.i0(12.984585247040028 * np.sqrt(1 - (grid / grid[-1]) ** 2))
    table = scale * rolloff * np.sinc(rolloff * grid / 8192) * window / window[0]
    left, rest = np.divmod(np.arange(len(samples) * to_rate // from_rate) * from_rate, to_rate)
    step = int(scale * 8192)
    taps = np.arange(len(grid) // step + 1)
    padded, result = np.pad(samples.astype(float), len(taps) + 1), np.zeros(len(left))
    for nearest, way, distance in (left, -1, rest / to_rate), (left + 1, 1, 1 - rest / to_rate):
        weights = np.interp(scale * 8192 * distance[:, None] + step * taps, grid, table, right=0)
        result += (weights * padded[nearest[:, None] + way * taps + len(taps) + 1]).sum(1)
    return result


def espnet_frames(samples, options):
    """torch's own STFT, which ESPnet calls, and transformers' rendering of librosa's mel filters."""
    import torch
    from transformers.audio_utils import mel_filter_bank

    size, rate = options["n_fft"], options["sample_rate"]
    length, shape = options["win_length"] or size, options["window"].replace("rectangular", "boxcar")
    spectrum = torch.stft(
        torch.from_numpy(samples.astype(float)),
        size,
        options["hop_length"],
        length,
        torch.from_numpy(scipy.signal.get_window(shape, length)),
        center=options["center"],
        normalized=options["normalized"],
        return_complex=True,
    )
    scale = "htk" if options["htk"] else "slaney"
    # It spreads its bins up to Nyquist, which those of an odd transform do not reach: take every other of 2n.
    filters = mel_filter_bank(
        size + 1, options["n_mels"], options["fmin"], options["fmax"] or rate / 2, rate, "slaney", scale
    )[::2]
    return np.log(np.maximum(spectrum.abs().square().numpy().T @ filters, 1e-10))


def native_fbank(samples, options):
    """kaldi-native-fbank's frames for our options, before deltas and stacking."""
    theirs = knf.MfccOptions() if options["cepstra"] else knf.FbankOptions()
    frame, mel = theirs.frame_opts, theirs.mel_opts
    frame.samp_freq, frame.window_type, frame.dither = options["sample_rate"], options["window"], options["dither"]
    frame.frame_length_ms, frame.frame_shift_ms = options["frame_length"], options["frame_shift"]
    frame.snip_edges, frame.remove_dc_offset = options["snip_edges"], options["remove_dc"]
    frame.preemph_coeff, theirs.use_energy = options["preemphasis"], False
    mel.num_bins, mel.low_freq, mel.high_freq = options["n_mels"], options["low_freq"], options["high_freq"]
    if options["cepstra"]:
        theirs.num_ceps, theirs.cepstral_lifter = options["cepstra"], options["lifter"]
    computer = (knf.OnlineMfcc if options["cepstra"] else knf.OnlineFbank)(theirs)
    computer.accept_waveform(options["sample_rate"], (samples * options["scale"]).tolist())
    computer.input_finished()
    return np.array([computer.get_frame(index) for index in range(computer.num_frames_ready)])
