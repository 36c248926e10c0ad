"""Any other encoder, as transformers builds it, up to a block and with our own products."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn
from torch.nn import functional

from kmassets.core.arrays import Float32s
from kmassets.core.errors import InputError, import_extra
from kmassets.frontends.encoder.checkpoint import PARTS, plain_name
from kmassets.frontends.encoder.cores import Cores
from kmassets.frontends.encoder.encoder import Model, blaming_weights, computing, layers_on
from kmassets.frontends.encoder.families import Family
from kmassets.frontends.encoder.lanes import without_tf32
from kmassets.frontends.encoder.layers import Layer, Layers

_INPUT_PARTS = {"feature_projection", "conv1", "conv2"}  # In 8 bits, w2v-BERT's alone changes 2% of labels.
_ALONE = threading.Lock()  # Building a model, and computing on a GPU, change settings of the whole process.


class _OneBlasThread:
    """Keeps numpy from waking threads that spin on our cores. The whole process shares that, so users are counted."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()
        self._blas = ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limit.enter_context(self._blas.limit(limits=1))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


_ONE_BLAS_THREAD = _OneBlasThread()


class _Enough(Exception):  # noqa: N818
    """Ends a pass at the highest block that is wanted."""


class Adapter:
    """Runs a model that transformers builds, for any number of threads. On a GPU they take turns."""

    def __init__(
        self, model: Model, config: Mapping[str, Any], device: torch.device, precision: str, *, threads: int = 1
    ) -> None:
        transformers = import_extra("transformers", extra="ssl")
        family = model.architecture.family or Family()
        self._shape, self._family, self._device = model.architecture, family, device
        self._cores, self.dim = Cores(threads), model.architecture.width
        with computing(device, self._cores), blaming_weights(model.name):
            self._extractor = None
            if family.extractor:
                name, arguments = family.extractor(config)
                self._extractor = getattr(transformers, name)(**arguments)
            self._model = _built(model, {**config, family.blocks: model.blocks, "decoder_layers": 0}).to(device)
            self.weight_bytes = sum(own.nbytes for own in self._model.state_dict().values())
            _replace_products(self._model, layers := layers_on(device, precision, self._cores))
            self.precision, is_lean = layers.precision, False
            if layers.is_compiled:
                from kmassets.frontends.encoder.adapted_attention import replace_attention

                is_lean = replace_attention(self._model, layers)
        with blaming_weights(model.name):
            self(np.zeros(self._shape.window, np.float32), [model.blocks])
        # Values for each sample in the first convolution, and for each pair of frames in attention.
        self._channels = config.get("conv_dim", [self.dim])[0] / self._shape.strides[0]
        positions, heads = config.get("position_embeddings_type"), self._shape.heads
        self._scores = heads * (8 if positions == "relative" or config.get("relative_attention") else 3)
        self._scores += self.dim // heads * (positions == "relative_key")
        self._scores *= not is_lean

    def working_bytes(self, samples: int) -> int:
        """An upper estimate of the private memory that a call needs."""
        frames = (self._family.max_chunk if self._family.is_fixed else samples) // self._shape.hop
        return 4 * int(4 * self._channels * samples + 40 * frames * self.dim + self._scores * frames**2)

    def __call__(self, samples: Float32s, layers: Sequence[int]) -> list[Float32s]:
        """The frames of each of the layers, for at least one window of samples."""
        model, outputs = _own_copy(self._model), {}
        count = (len(samples) - self._shape.window) // self._shape.hop + 1  # Any more are of padding.

        def keeping(number: int, forward: Callable[..., Any]) -> Callable[..., Any]:
            def keep(*arguments: object, **keywords: object) -> object:
                result = forward(*arguments, **keywords)
                frames = result[0] if isinstance(result, tuple) else result
                if self._family.last_norm and number == self._shape.blocks:
                    frames = model.get_submodule(self._family.last_norm)(frames)
                outputs[number] = frames[0, :count].cpu().numpy().copy()
                if number == max(layers):
                    raise _Enough
                return result

            return keep

        for number in set(layers):
            block = model.get_submodule(f"{self._family.path}.{number - 1}")
            block.forward = keeping(number, block.forward)
        with computing(self._device, self._cores), ExitStack() as stack, suppress(_Enough):
            inputs = torch.from_numpy(self._inputs(samples))
            if self._device.type != "cpu":
                stack.enter_context(_ALONE)
                stack.enter_context(without_tf32())
            (model.get_submodule("encoder") if hasattr(model, "decoder") else model)(inputs.to(self._device))
        return [outputs[number] for number in layers]

    def _inputs(self, samples: Float32s) -> Float32s:
        if self._extractor is None:
            return samples[None]
        # The rate is the option's business. Without rounding up, w2v-BERT needs no mask.
        with _ONE_BLAS_THREAD:
            inputs = self._extractor(samples, sampling_rate=self._extractor.sampling_rate, pad_to_multiple_of=None)
        return np.asarray(inputs["input_features"], np.float32)


def _built(model: Model, config: Mapping[str, Any]) -> nn.Module:
    """The ``PARTS`` of one of transformers' own classes, whatever code the configuration names."""
    transformers = import_extra("transformers", extra="ssl")
    no_init_weights = import_extra("transformers.initialization", extra="ssl").no_init_weights
    ignored = {"auto_map", "dtype", "torch_dtype", "attn_implementation", "_attn_implementation"}
    try:
        settings = transformers.AutoConfig.for_model(**{key: config[key] for key in config.keys() - ignored})
        # Weights that are never written take no memory.
        with _ALONE, no_init_weights(), torch.random.fork_rng(devices=[]):
            built: nn.Module = transformers.MODEL_MAPPING[type(settings)](settings)
    except Exception as error:  # It checks settings with errors of many types.
        cause = f"transformers cannot build the model ({' '.join(str(error).split())[:200]})"
        raise InputError(model.name, cause, "Copy config.json again, or upgrade transformers") from error
    for name, part in list(built.named_children()):
        if name not in PARTS and part.state_dict():
            setattr(built, name, None)
    needed = (key for key, own in built.state_dict().items() if key.startswith(PARTS) and own.is_floating_point())
    built.load_state_dict({key: model.tensors[plain_name(key)] for key in needed}, strict=False, assign=True)
    return built.eval()


class _Product(nn.Module):
    """Stands in for a module, with its settings and without its weights."""

    def __init__(self, module: nn.Module, function: Layer) -> None:
        super().__init__()
        vars(self).update((name, value) for name, value in vars(module).items() if not name.startswith("_"))
        self.forward = function


def _replace_products(module: nn.Module, usual: Layers) -> None:
    """Swap linear layers and convolutions for our own, one at a time, so that no weights are held twice."""
    for name in [name for name, _ in module.named_children()]:
        child, layers = module.get_submodule(name), usual.finer() if name in _INPUT_PARTS else usual
        if isinstance(child, nn.Linear):
            setattr(module, name, _Product(child, _linear(child, layers)))
        elif isinstance(child, nn.Conv1d) and layers.device.type == "cpu" and _is_plain(child):
            setattr(module, name, _Product(child, _convolution(child, layers)))
        else:
            _replace_products(child, layers)


def _linear(module: nn.Linear, layers: Layers) -> Layer:
    product = layers.linear(module.weight.detach(), None if module.bias is None else module.bias.detach())

    def apply(inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
        rows = layers.in_tiles(product, rows) if layers.device.type == "cpu" else product(rows)
        return rows.float().reshape(*inputs.shape[:-1], -1)

    return apply


def _is_plain(module: nn.Conv1d) -> bool:
    return module.dilation == (1,) and module.padding_mode == "zeros" and not isinstance(module.padding, str)


def _convolution(module: nn.Conv1d, layers: Layers) -> Layer:
    """Our stand-in for a convolution. It works in tiles, since oneDNN keeps code for each length that it meets."""
    filters, bias = module.weight.detach(), None if module.bias is None else module.bias.detach()
    (kernel,), (stride,), groups, reach = module.kernel_size, module.stride, module.groups, int(module.padding[0])
    if groups == 1 and module.in_channels > 1:  # Samples are never rounded.
        convolve = layers.convolution(filters.transpose(1, 2).contiguous(), bias, stride, gelu=False)
    else:
        image_filters = filters[:, :, None].contiguous(memory_format=torch.channels_last)

        def convolve(rows: Tensor) -> Tensor:
            image = rows[None, None].permute(0, 3, 1, 2)  # Rows of frames already are a channels-last image.
            return functional.conv2d(image, image_filters, bias, (1, stride), groups=groups)[0, :, 0].T

    def apply(inputs: Tensor) -> Tensor:
        rows = functional.pad(inputs[0].T, (0, 0, reach, reach)) if reach else inputs[0].T
        return layers.in_tiles(convolve, rows.contiguous(), window=kernel, hop=stride).float().T[None]

    return apply


def _own_copy(module: nn.Module) -> nn.Module:
    """The same tensors in modules of a call's own, since some modules note the length of their last input."""
    copy = object.__new__(type(module))
    children = {name: None if child is None else _own_copy(child) for name, child in vars(module)["_modules"].items()}
    vars(copy).update(vars(module), _modules=children, _buffers=dict(vars(module)["_buffers"]))
    return copy
