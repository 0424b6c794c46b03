"""Writes the real models into a folder, as NAME.onnx with its feed in NAME.npz. It runs in a Python with PyTorch."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import transformers as hf
from huggingface_hub import hf_hub_download

LEAST_RESPONSE = 0.05  # To another feed, as a share of the output's largest value.


def noise(name, *shape):
    return lambda rng: {name: rng.standard_normal((1, *shape), np.float32)}


def image(size):
    return noise("pixel_values", 3, size, size)


def tokens(rng):
    """The last four are padding, so that the mask matters."""
    return {
        "input_ids": rng.integers(1000, 2000, (1, 32)),
        "attention_mask": (np.arange(32) < 28).astype(np.int64)[None],
    }


def sentence(rng):
    return tokens(rng) | {"token_type_ids": np.zeros((1, 32), np.int64)}


class FirstOutput(torch.nn.Module):
    def __init__(self, model, inputs):
        super().__init__()
        self.model, self.inputs = model, inputs

    def forward(self, *values):
        return self.model(**dict(zip(self.inputs, values, strict=True)))[0]


@torch.no_grad()
def untrained(kind, feed, **settings):
    """With random weights that keep the signal's size. Those that training starts from silence whole branches."""
    model = kind(kind.config_class(**settings)).eval()
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
        else:
            weight.normal_(0 if name.endswith("bias") else 0.7, 0.1)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1  # It takes its statistics from the next run.
    model(**{name: torch.from_numpy(array) for name, array in feed.items()})
    return model


def export(model, feed, path, opset):
    """With a free batch by the TorchScript exporter or, without an opset, with fixed sizes by the default one."""
    older = {"dynamo": False, "opset_version": opset, "dynamic_axes": {name: {0: "batch"} for name in feed}}
    torch.onnx.export(
        FirstOutput(model, list(feed)).eval(),
        tuple(map(torch.from_numpy, feed.values())),
        path,
        input_names=list(feed),
        output_names=["output"],
        **(older if opset else {"external_data": False, "verbose": False}),
    )


def published(repository, file):
    return lambda feed, path: onnx.save(onnx.load(hf_hub_download(repository, file)), path)


def trained(kind, repository, opset, part=lambda model: model):
    return lambda feed, path: export(part(kind.from_pretrained(repository)), feed, path, opset)


def built(kind, opset, **settings):
    return lambda feed, path: export(untrained(kind, feed, **settings), feed, path, opset)


classifier = partial(built, num_labels=100)
MODELS = {  # How to draw a feed, and how to write the model.
    "minilm": (sentence, published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
    "resnet50": (image(224), trained(hf.ResNetForImageClassification, "microsoft/resnet-50", 11)),
    "dinov2_small": (image(224), trained(hf.Dinov2Model, "facebook/dinov2-small", 17)),
    "whisper_tiny_encoder": (
        noise("input_features", 80, 3000),
        trained(hf.WhisperModel, "openai/whisper-tiny", 14, lambda model: model.encoder),
    ),
    "mobilenet_v2": (image(224), classifier(hf.MobileNetV2ForImageClassification, None, tf_padding=False)),
    "convnext_atto": (
        image(224),
        classifier(hf.ConvNextForImageClassification, None, hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 6, 2]),
    ),
    "mobilevit": (image(256), classifier(hf.MobileViTForImageClassification, 13)),
    "swin": (image(224), classifier(hf.SwinForImageClassification, 17, embed_dim=48, depths=[2, 2, 2, 2])),
    "segformer_b0": (image(256), built(hf.SegformerForSemanticSegmentation, 16, num_labels=19)),
    "llama": (
        tokens,
        built(
            hf.LlamaForCausalLM,
            None,
            vocab_size=2000,
            hidden_size=192,
            intermediate_size=512,
            num_hidden_layers=3,
            num_attention_heads=6,
            num_key_value_heads=2,
            use_cache=False,
        ),
    ),
}


def require_response(path, feed, other):
    """If the output hardly depends on the input, a backend could be wrong and still pass."""
    session = onnxruntime.InferenceSession(path)
    first, second = (session.run(None, each)[0] for each in (feed, other))
    if not np.abs(first - second).max() > LEAST_RESPONSE * np.abs(first).max():
        sys.exit(f"{path.stem} gives nearly the same output for two inputs")


def main(folder):
    for name, (draw, write) in MODELS.items():
        if not (path := folder / f"{name}.onnx").exists():
            print(f"  building {name}", file=sys.stderr)
            torch.manual_seed(0)
            feed = draw(rng := np.random.default_rng(0))
            write(feed, unchecked := path.with_suffix(".unchecked"))
            require_response(unchecked, feed, draw(rng))
            np.savez(path.with_suffix(".npz"), **feed)
            unchecked.replace(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
