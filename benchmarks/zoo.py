"""The real models, which are downloaded or built on first use."""

import subprocess
from pathlib import Path

import click

from tests.backends import environments

_EXPORTERS = "torch==2.13.0 transformers==5.27.1 onnx==1.24.0 onnxscript==0.7.2 onnxruntime==1.32.0"

zoo_option = click.option(
    "--zoo",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Your own real models: NAME.onnx, each with its feed as NAME.npz.",
)


def real_models(folder: Path | None) -> list[Path]:
    """Those in the folder, or else those of `exporting.py`."""
    if not folder:
        python = environments.python_with("torch-2.13.0", "3.11", *_EXPORTERS.split())
        (folder := environments.CACHE / "zoo").mkdir(exist_ok=True)
        # Isolated, or the files beside the script would hide modules of the same name.
        command = [python, "-I", "-W", "ignore", Path(__file__).with_name("exporting.py"), folder]
        if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
            raise click.ClickException("the real models could not be built; --zoo takes a folder of your own")
    return sorted(folder.glob("*.onnx"))
