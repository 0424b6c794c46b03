"""The releases of ONNX Runtime, and their kernels. `python -m tests.backends.onnxruntime.kernels` writes the tables."""

import itertools
import json
import subprocess
from collections import defaultdict

from onnx import AttributeProto, TensorProto, defs, helper

from rewriter.backends.onnxruntime.kernels import NEWEST_ML_OPSET, table_of

from .. import environments

RELEASES = {"1.10": ("1.10.0", "3.9", 15), "1.17": ("1.17.1", "3.11", 20)}  # With its Python, and its newest opset.

_ASK = """
import json
from onnxruntime.capi._pybind_state import get_all_opkernel_def
print(json.dumps([[k.domain, k.op_name, k.version_range, k.type_constraints] for k in get_all_opkernel_def()]))
"""
_TRY = """
import json, sys, onnxruntime
def has_kernel(model):
    try:
        onnxruntime.InferenceSession(bytes.fromhex(model))
    except Exception as error:
        return "Could not find an implementation" not in str(error) and "No Op registered" not in str(error)
    return True
print(json.dumps(list(map(has_kernel, json.load(sys.stdin)))))
"""
_HEADER = """# The CPU kernels of ONNX Runtime {}. Written by `python -m tests.backends.onnxruntime.kernels`.
# Operator, its first and last version, and the element types of each type variable. `*` is every ordinary type.
"""
_ANY_VALUE = {
    AttributeProto.INT: 1,
    AttributeProto.INTS: [1],
    AttributeProto.FLOAT: 1.0,
    AttributeProto.FLOATS: [1.0],
    AttributeProto.STRING: "i",
}
_ORDINARY = set("bfloat16 bool double float float16 int16 int32 int64 int8 string uint16 uint32 uint64 uint8".split())


def python(release="1.17"):
    version, of_python, _ = RELEASES[release]
    return environments.python_with(f"onnxruntime-{version}", of_python, f"onnxruntime=={version}", "numpy<2")


def _answer(release, script, question=None):
    done = subprocess.run(
        [python(release), "-c", script],
        input=json.dumps(question).encode(),
        capture_output=True,
        check=True,
        timeout=300,
    )
    return json.loads(done.stdout)


def _merged(kernels):
    """Kernels that differ in one variable are one row."""
    varying = [name for name in kernels[0] if len({kernel.get(name) for kernel in kernels}) > 1]
    if len(varying) > 1:
        return kernels
    return [{name: frozenset().union(*(kernel[name] for kernel in kernels)) for name in kernels[0]}]


def _spelt(kernel):
    names = {v: sorted(types - _ORDINARY | {"*"} if types >= _ORDINARY else types) for v, types in kernel.items()}
    return " ".join(f"{variable}={','.join(types)}" for variable, types in sorted(names.items()) if types)


def _listed(release):
    """By operator and versions: the types of each kernel. Only 1.17 can list them."""
    kernels = defaultdict(list)
    for domain, op, (first, last), variables in _answer("1.17", _ASK):
        if domain in ("", "ai.onnx.ml") and first <= (
            newest := NEWEST_ML_OPSET[release] if domain else RELEASES[release][2]
        ):
            tensors = {
                v: frozenset(t[7:-1] for t in types if t.startswith("tensor(")) for v, types in variables.items()
            }
            kernels[f"{domain}.{op}".lstrip("."), first, min(last, newest)].append(tensors)
    return kernels


def _lone_node(op, version, types):
    """None if its inputs and attributes cannot be made up. Its kernel is looked for before anything else is read."""
    domain, _, name = op.rpartition(".")
    if not defs.has(name, version, domain):
        return None
    schema, inputs = defs.get_schema(name, version, domain), []
    required = {key: _ANY_VALUE.get(int(each.type)) for key, each in schema.attributes.items() if each.required}
    for formal in schema.inputs[: schema.min_input]:
        kind = types.get(formal.type_str) or min(formal.types, key=lambda kind: (kind != "tensor(float)", kind))[7:-1]
        if not hasattr(TensorProto, kind.upper()):
            return None
        inputs.append(helper.make_tensor_value_info(formal.name, TensorProto.DataType.Value(kind.upper()), None))
    if None in required.values():
        return None
    outputs = [f"y{place}" for place in range(schema.min_output)]
    node = helper.make_node(name, [each.name for each in inputs], outputs, domain=domain, **required)
    graph = helper.make_graph([node], "g", inputs, list(map(helper.make_empty_tensor_value_info, outputs)))
    opsets = [helper.make_opsetid(*pair) for pair in ({"": 15} | {domain: version}).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString().hex()


def _tried(release):
    """Those of 1.17 that the release has too, by asking it to load a node of each type."""
    kernels, models = _listed(release), {}
    for (op, first, last), alike in kernels.items():
        for place, kernel in enumerate(alike):
            for kinds in itertools.product(*(sorted(types) or [None] for types in kernel.values())):
                models[op, first, last, place, kinds] = _lone_node(op, last, dict(zip(kernel, kinds, strict=True)))
    distinct = list(dict.fromkeys(filter(None, models.values())))
    works, found = dict(zip(distinct, _answer(release, _TRY, distinct), strict=True)), defaultdict(list)
    for (*key, place), cases in itertools.groupby(models, lambda case: case[:4]):
        if working := [case[4] for case in cases if works.get(models[case], True)]:
            types = (frozenset(filter(None, column)) for column in zip(*working, strict=True))
            found[*key].append(dict(zip(kernels[*key][place], types, strict=True)))
    return found


def table(release):
    kernels, rows = _listed(release) if release == "1.17" else _tried(release), {}
    for (op, first, last), alike in sorted(kernels.items()):
        for types in sorted(set(map(_spelt, _merged(alike)))):
            rows[op, last, types] = rows.pop((op, first - 1, types), first)
    lines = sorted((op, first, last, types) for (op, last, types), first in rows.items())
    return _HEADER.format(RELEASES[release][0]) + "".join(" ".join(map(str, line)).rstrip() + "\n" for line in lines)


if __name__ == "__main__":
    environments.wants_every_backend = True
    for release in RELEASES:
        table_of(release).write_text(table(release), "utf-8")
