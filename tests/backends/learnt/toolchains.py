"""The Python of each phone runtime and NPU compiler."""

from ..environments import install_from_conda_forge, python_with

# It asks for much more, of which importing ONNX and compiling for this chip use none.
_FOR_TPU_MLIR = """graphviz==0.20.1 numpy==1.24.3 onnx==1.14.1 onnxruntime==1.16.3 onnxruntime_extensions==0.14.0
    onnxsim==0.4.17 opencv-python-headless==4.8.0.74 Pillow plotly==5.15.0 protobuf==3.20.3 psutil scipy==1.11.1
    setuptools<80 torch==1.12.1 tqdm transformers==5.6.2"""


def mnn():
    return python_with("mnn-3.6.1", "3.11", "numpy", bare=["MNN==3.6.1"])


def ncnn():
    return python_with("ncnn-20261020", "3.11", "numpy", bare=["ncnn==1.0.20261020", "pnnx==20261020"])


def bm1684x():
    def without_its_libc(folder):
        """That is Ubuntu 22.04's, with which no other system's programs start."""
        for library in ("libc.so.6", "libm.so.6", "libpthread.so.0"):
            next(folder.glob(f"lib/*/site-packages/tpu_mlir/lib/third_party/{library}")).unlink()

    return python_with(
        "bm1684x-1.30.2", "3.10", *_FOR_TPU_MLIR.split(), bare=["tpu-mlir==1.30.2"], finish=without_its_libc
    )


def k230():
    def with_dotnet(folder):
        install_from_conda_forge(folder / "dotnet", "dotnet-runtime=7.0.20")

    return python_with("k230-2.11.0", "3.10", "nncase==2.11.0", "nncase-kpu==2.11.0", finish=with_dotnet)
