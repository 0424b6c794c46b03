"""The commands and the code of docs/deploying.md, on the real OpenCV."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import rewriter

from ..backends.opencv.releases import python_of, to_run
from ..commands import run
from ..generated_docs import DOCS
from ..models import operators
from . import models

PHONEMES = [int(number) for number in np.random.default_rng(0).integers(3, 60, 40)]


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Runs a section's commands. It gives a function that evaluates an expression after the section's code."""
    monkeypatch.chdir(tmp_path)

    def follow(heading, release, **files):
        Path("app").symlink_to(python_of(*to_run([release])).parents[1])
        for name, model in files.items():
            onnx.save(model, f"{name}.onnx")
        sections = re.split(r"^## ", (DOCS / "deploying.md").read_text("utf-8"), flags=re.M)
        (section,) = (text for text in sections if text.startswith(heading))
        blocks = dict(re.findall(r"```(\w*)\n(.*?)```", section, re.S))
        for line in blocks["sh"].splitlines():
            assert (result := run(*shlex.split(line)[1:])).exit_code == 0, result.output

        def evaluate(expression):
            python = sys.executable if "import rewriter" in blocks["python"] else "app/bin/python"
            script = (
                f"{blocks['python']}\nimport json\nprint(json.dumps([np.asarray(x).tolist() for x in {expression}]))"
            )
            return json.loads(
                subprocess.run([python, "-c", script], stdout=subprocess.PIPE, check=True, timeout=600).stdout
            )

        return evaluate

    return follow


def original(model, **feed):
    return list(rewriter.run(model, feed).values())


def speech(phonemes):
    return {"input": np.array([phonemes]), "input_lengths": np.array([len(phonemes)]), "scales": np.float32([0, 1, 0])}


def test_a_detector_is_fed_bgr_bytes(recipe):
    evaluate = recipe("A detector", "4.5.5", detector=(model := models.detector()))
    np.save("frame.npy", frame := np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8))
    rgb = (frame[..., ::-1] - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    wanted = original(model, images=rgb.transpose(2, 0, 1)[None])
    np.testing.assert_allclose(evaluate("[detect(np.load('frame.npy'))]"), wanted, atol=1e-4)
    assert not {"Sub", "Div", "Gather"} & set(operators(onnx.load("camera.onnx")))


@pytest.mark.parametrize(("heading", "release"), [("Sentences", "5.1.0"), ("Length buckets", "4.5.5")])
def test_sentences_of_two_lengths(heading, release, recipe):
    evaluate, sentences = recipe(heading, release, minilm=(model := models.minilm())), [[*range(5, 16)], [*range(41)]]
    for found, ids in zip(evaluate(f"map(embed, {sentences})"), map(np.atleast_2d, sentences), strict=True):
        (wanted,) = original(model, input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
        np.testing.assert_allclose(found, wanted[0].mean(0), atol=1e-4)


def greedy(model, prompt, count, layers, heads, width):
    """With no cache to speak of: its one entry is masked."""
    tokens = list(prompt)
    cache = {f"past.{n}.{kind}": np.zeros((1, heads, 1, width)) for n in range(layers) for kind in ("key", "value")}
    for _ in range(count):
        feed = {
            "input_ids": [tokens],
            "attention_mask": [[0] + [1] * len(tokens)],
            "position_ids": [range(len(tokens))],
        }
        tokens.append(int(original(model, **feed, **cache)[0][0, -1].argmax()))
    return tokens


def test_twenty_tokens_from_a_cache_of_fixed_size(recipe):
    evaluate = recipe("A language model", "4.14.0", gpt2=(model := models.gpt2()))
    wanted = greedy(model, [3, 14, 15], 20, 2, 2, 4)
    assert evaluate("generate([3, 14, 15], 20, layers=2, heads=2, width=4)") == wanted and len(set(wanted[3:])) > 4


def test_a_voice_with_its_vocoder_on_opencv(recipe):
    np.savez("sample.npz", **speech(PHONEMES[:20]))
    evaluate = recipe("A voice", "4.14.0", voice=(model := models.voice()))
    np.testing.assert_allclose(evaluate(f"[speak({PHONEMES})]"), original(model, **speech(PHONEMES)), atol=1e-5)
    assert {"Conv", "ConvTranspose", "Tanh"} <= set(operators(onnx.load("parts/voice_core.onnx")))


def test_a_vocoder_of_fixed_length_is_fed_in_pieces(recipe):
    evaluate = recipe("A vocoder", "4.5.5", voice=(model := models.voice()))
    (frames,) = rewriter.run("parts/voice_pre.onnx", speech(PHONEMES)).values()
    np.save("frames.npy", frames)
    assert frames.shape[2] > 100
    (wanted,) = original(model, **speech(PHONEMES))
    np.testing.assert_allclose(evaluate("vocode(np.load('frames.npy'))"), wanted.ravel(), atol=1e-5)
