"""Other ways to run an encoder up to a layer. Each takes a file, computes on the calling thread, and gives frames.

``python -m benchmarks.encoder_peers MODEL LAYER AUDIO CODEBOOK OUTPUT`` is the script that people write today.
"""

import copy
import os
import sys
import threading
from pathlib import Path

import joblib
import soundfile
import torch
import transformers


class Truncated(torch.nn.Module):
    """A model of transformers that ends at a layer."""

    def __init__(self, name, layer):
        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.preprocessor = transformers.AutoFeatureExtractor.from_pretrained(name)
        self.model = transformers.AutoModel.from_pretrained(name, num_hidden_layers=layer).eval()

    def forward(self, inputs):
        return self.model(inputs).last_hidden_state

    def inputs(self, path):
        """``path`` is a 16 kHz mono file."""
        waveform = soundfile.read(path, dtype="float32")[0]
        options = {"sampling_rate": 16000, "return_tensors": "np", "pad_to_multiple_of": None}
        return self.preprocessor(waveform, **options)[self.preprocessor.model_input_names[0]]


def in_transformers(model, dtype=torch.float32):
    network = model if dtype == torch.float32 else copy.deepcopy(model).to(dtype)

    @torch.inference_mode()
    def frames(path):
        return network(torch.from_numpy(model.inputs(path)).to(dtype))[0].float().numpy()

    return frames


def exported(model, example, folder):
    """The model as an ONNX file."""
    path, axes = folder / "float32.onnx", {"inputs": {1: "length"}, "frames": {1: "count"}}
    inputs = (torch.from_numpy(model.inputs(example)),)
    names = {"input_names": ["inputs"], "output_names": ["frames"]}
    torch.onnx.export(model.eval(), inputs, path, dynamic_axes=axes, dynamo=False, **names)
    return path


def in_onnx_runtime(model, file, *, int8=False):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from onnxruntime import quantization

    onnxruntime.disable_telemetry_events()
    if int8:  # Its integer convolutions are slower than its float32 ones, so only the linear layers are rounded.
        quantization.quantize_dynamic(
            file, file := file.with_name("int8.onnx"), op_types_to_quantize=["MatMul"], per_channel=True
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda path: session.run(None, {"inputs": model.inputs(path)})[0][0]


def in_openvino(model, file, threads, precision):
    sys.modules["openvino_telemetry"] = None  # Importing OpenVINO would otherwise report home.
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": precision, "NUM_STREAMS": threads, "INFERENCE_NUM_THREADS": threads}
    compiled, own = openvino.Core().compile_model(file, "CPU", settings), threading.local()

    def frames(path):
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        own.request.start_async([model.inputs(path)])
        own.request.wait()
        return own.request.get_output_tensor().data[0].copy()

    return frames


def script(name, layer, audio, codebook, output):
    """A loop over files with transformers and scikit-learn, on all cores, as fairseq's and ESPnet's scripts do it."""
    frames, kmeans = in_transformers(Truncated(name, int(layer))), joblib.load(codebook)
    with Path(output).open("w") as file:
        for path in sorted(Path(audio).rglob("*.flac")):
            print(*kmeans.predict(frames(path)), file=file)


if __name__ == "__main__":
    script(*sys.argv[1:])
