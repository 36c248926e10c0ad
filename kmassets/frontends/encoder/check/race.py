"""Times our encoder, and the loop over utterances that is usually written with transformers."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from kmassets.core.arrays import Float32s
from kmassets.frontends.encoder.encoder import Model

SAMPLE_RATE = 16000


def times_real_time(encode: Callable[[Float32s], object], sounds: Sequence[Float32s], threads: int) -> float:
    """The best of three passes, each from samples in the host's memory to frames there."""
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(3):
            start = time.perf_counter()
            for _frames in pool.map(encode, sounds):
                pass
            seconds.append(time.perf_counter() - start)
    return sum(map(len, sounds)) / SAMPLE_RATE / min(seconds)


def in_transformers(model: Model, device: torch.device) -> Callable[[Float32s], Float32s]:
    """The same blocks in float32 with torch's default settings, an utterance at a time."""
    import importlib

    transformers, shape = importlib.import_module("transformers"), model.architecture
    kind = transformers.WavLMModel if shape.model_type == "wavlm" else transformers.HubertModel
    config = kind.config_class(
        hidden_size=shape.width,
        intermediate_size=4 * shape.width,
        num_attention_heads=shape.heads,
        num_hidden_layers=model.blocks,
        conv_bias=True,
        feat_extract_norm="group" if shape.normalises_over_time else "layer",
        do_stable_layer_norm=shape.norm_first,
        mask_time_prob=0.0,
    )
    with device:
        theirs = kind(config).eval()
    theirs.load_state_dict(model.tensors)
    theirs.to(device)
    if shape.norm_first:
        theirs.encoder.layer_norm = torch.nn.Identity()

    def encode(samples: Float32s) -> Float32s:
        with torch.inference_mode():
            frames: Float32s = theirs(torch.from_numpy(samples).to(device)[None]).last_hidden_state[0].cpu().numpy()
        return frames

    return encode
