"""The functions behind the commands. What only one of them needs is imported there, since a hook has to start fast."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

import onnx
import onnx_graphsurgeon

from .engine.explaining import explain_rule
from .ir.amending import amend
from .ir.inputs import read_fixed_inputs
from .language.library import RuleSource, builtin_rules, installed_steps, named, read_steps
from .language.rewriting import Rule
from .protos.files import ModelFile, ModelSource, load, load_connected
from .protos.renaming import read_renaming
from .protos.summary import summarize
from .protos.weights import embed_all
from .running.agreement import Criterion
from .running.feeds import FeedSource
from .running.host import DEFAULT_TIMEOUT
from .support.errors import UsageError
from .support.reports import CheckReport, Explanation, ModelSummary, ProbeReport, RewriteReport, Verification
from .targets.registry import TargetSource, known_targets
from .targets.target import Target
from .workflows.blame import blaming
from .workflows.checking import check_file, picturing_refusal
from .workflows.confirming import fit_or_learn
from .workflows.converting import InputOptions
from .workflows.options import read_request
from .workflows.picturing import page_path, write_page

if TYPE_CHECKING:
    from .workflows.splitting.parts import Split

PROBE_TIMEOUT = 120.0
PROBE_MINUTES = 15.0

_log = logging.getLogger("rewriter")


class _RewriteOptions(InputOptions, total=False):
    input_shapes: Mapping[str, Sequence[int]] | None
    input_values: Mapping[str, Any] | None
    dims: Mapping[str, int] | None
    opset: int | None
    rename: Mapping[str, str] | None
    rules: Iterable[RuleSource]
    disable: Iterable[str]
    allow_approximate: bool
    verify: bool
    min_cosine: float | None
    tolerance: float | None
    inputs: FeedSource | None
    on_report: Callable[[RewriteReport], object] | None
    on: str | os.PathLike[str] | None
    python: str | os.PathLike[str] | None
    timeout: float
    save_target: str | os.PathLike[str] | None
    html: str | os.PathLike[str] | None


@overload
def rewrite(
    model: onnx.ModelProto | str | os.PathLike[str],
    target: TargetSource | None = ...,
    **options: Unpack[_RewriteOptions],
) -> onnx.ModelProto: ...
@overload
def rewrite(
    model: onnx_graphsurgeon.Graph, target: TargetSource | None = ..., **options: Unpack[_RewriteOptions]
) -> onnx_graphsurgeon.Graph: ...
def rewrite(
    model: ModelSource,
    target: TargetSource | None = None,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    opset: int | None = None,
    rename: Mapping[str, str] | None = None,
    rules: Iterable[RuleSource] = (),
    disable: Iterable[str] = (),
    allow_approximate: bool = False,
    verify: bool = True,
    min_cosine: float | None = None,
    tolerance: float | None = None,
    inputs: FeedSource | None = None,
    on_report: Callable[[RewriteReport], object] | None = None,
    on: str | os.PathLike[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    save_target: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
    **input_options: Unpack[InputOptions],
) -> Any:
    """A new model that computes the same and that the target computes correctly. A graphsurgeon Graph gives one.

    Raises `UnsupportedModelError` with every blocker if there is none. `rules` are rules, passes, Python
    files that define some, or names of built-in rules. The result is compared with the original on ONNX
    Runtime, on `inputs` if given. Notices go to the logger "rewriter", unless `on_report` takes the report.

    With `on`, the result is run on that backend, or by that runner, in `python`. What fails there becomes a
    further limit, until the result is right. `save_target` is a TOML profile to which those limits are added.

    `input_type`, `input_layout`, `reverse_channels`, `input_mean` and `input_std` change what the result is fed.
    `html` is where to write a page that shows what changed, or what is in the way.
    """
    file, request = read_request(
        load(model),
        target,
        input_shapes,
        input_values,
        dims,
        opset,
        rules,
        disable,
        allow_approximate,
        min_cosine,
        tolerance,
        **input_options,
    )
    with blaming(file, request.fixed), picturing_refusal(file, request, page := page_path(html, file)):
        renamed = read_renaming(file.proto.graph, rename)
        fitted = fit_or_learn(file, request, renamed, verify, inputs, on, python, timeout, save_target)
        write_page(page, file, request, fitted.report, [fitted.file.proto])
        result = deepcopy(fitted.file.proto) if fitted.file.proto is model else fitted.file.proto
        _load_weights(file, result)
    del file
    fitted.free_source()
    if on_report:
        on_report(fitted.report)
    for notice in () if on_report else fitted.report.notices:
        _log.warning(notice)
    return _like(model, result)


def _like(given: ModelSource, result: onnx.ModelProto) -> Any:
    return onnx_graphsurgeon.import_onnx(result) if isinstance(given, onnx_graphsurgeon.Graph) else result


def _load_weights(source: ModelFile, proto: onnx.ModelProto) -> None:
    if source.has_external_data:
        embed_all(proto)


def check(
    model: ModelSource,
    target: TargetSource,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    opset: int | None = None,
    rules: Iterable[RuleSource] = (),
    disable: Iterable[str] = (),
    allow_approximate: bool = False,
    html: str | os.PathLike[str] | None = None,
    **input_options: Unpack[InputOptions],
) -> CheckReport:
    """Whether the target computes the model correctly as it is and, if not, what `rewrite` so called can mend."""
    if target is None:
        raise UsageError("a check needs a target")
    file, request = read_request(
        load(model), target, input_shapes, input_values, dims, opset, rules, disable, allow_approximate, **input_options
    )
    with blaming(file, request.fixed):
        return check_file(file, request, page_path(html, file))


def split(
    model: ModelSource,
    target: TargetSource | None = None,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    output: str | os.PathLike[str] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    opset: int | None = None,
    rules: Iterable[RuleSource] = (),
    disable: Iterable[str] = (),
    allow_approximate: bool = False,
    verify: bool = True,
    min_cosine: float | None = None,
    tolerance: float | None = None,
    feed: FeedSource | None = None,
    cores: int = 1,
    html: str | os.PathLike[str] | None = None,
    **input_options: Unpack[InputOptions],
) -> Split:
    """Cuts the model into a core, and what runs before and after it.

    The core lies between the tensors or nodes named in `inputs` and `outputs`. Without those, it is the
    largest that can be made to fit the target, or there are up to so many `cores`. `input_shapes` and `dims` may
    also fix a tensor at a cut. The parts are written into the folder `output`, if given. Those of a graphsurgeon
    Graph are Graphs.
    """
    from .workflows.splitting.pinning import part_sizes
    from .workflows.splitting.splitting import Cuts, split_file

    shapes, named_sizes, at_cuts = part_sizes((file := load(model)).proto, input_shapes, dims)
    file, request = read_request(
        file,
        target,
        shapes,
        input_values,
        named_sizes,
        opset,
        rules,
        disable,
        allow_approximate,
        min_cosine,
        tolerance,
        **input_options,
    )
    cuts, folder = Cuts(_names(inputs), _names(outputs), cores, at_cuts), None if output is None else Path(output)
    with blaming(file, request.fixed):
        result = split_file(file, request, cuts, verify, feed, folder, page_path(html, file))
        for part in result.parts.values():
            _load_weights(file, part)
    return replace(result, parts={role: _like(model, part) for role, part in result.parts.items()})


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def run(
    manifest: ModelSource | Split,
    inputs: FeedSource,
    *,
    on: str | os.PathLike[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> dict[str, Any]:
    """Runs the parts of a split, and gives the original's outputs by name. A plain model counts as one core.

    The cores run `on` that backend, or by that runner, in `python`. All else runs on ONNX Runtime.
    """
    from .workflows.splitting.running import run_source

    if on is None and python:
        raise UsageError("python= goes with on=")
    return run_source(manifest, inputs, on, python or sys.executable, timeout)


def verify(
    model: ModelSource,
    other: ModelSource | None = None,
    *,
    inputs: FeedSource | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    on: str | os.PathLike[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    minimal: str | os.PathLike[str] | None = None,
    min_cosine: float | None = None,
    tolerance: float | None = None,
) -> Verification:
    """Compares `other`, or the model itself, with what the model computes on ONNX Runtime.

    `other` may be the manifest of a split. `inputs` is a mapping from names to arrays, or an .npz file.
    Without it, inputs are generated. With `on`, the other side runs on that backend, or by that runner, in
    `python`. If that differs, the report names the first node to go wrong, and `minimal` is where to write
    a small model that shows it.
    """
    from .workflows.verifying import compare

    if on is None and (python or minimal):
        raise UsageError("--python and --minimal go with --on")
    file, criterion = load(model), Criterion(min_cosine, tolerance)
    fixed = read_fixed_inputs(file.proto, input_shapes, input_values, dims)
    with blaming(file, fixed):
        amended = amend(file.proto)
    if other is None and amended.proto is not file.proto:  # It is the file as it stands that is on trial.
        other = file.proto if file.path is None else file.path
    meant, shown = replace(file, proto=amended.proto), Path(minimal) if minimal else None
    report = compare(meant, other, fixed, inputs, on, python or sys.executable, timeout, shown, criterion)
    return replace(report, notices=(*(f"In the reference: {notice}" for notice in amended.notices), *report.notices))


def why(
    model: ModelSource,
    rule: Rule | str,
    node: str | None = None,
    *,
    target: TargetSource | None = None,
    rules: Iterable[RuleSource] = (),
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
) -> list[Explanation]:
    """Whether a rule applies at the node of that name or output and, if not, why.

    Without `node`, it is asked at every node of the operator that the pattern ends in. A rule can be
    given by name, if it is built in, installed or among `rules`.
    """
    file = load(model)
    step = rule if isinstance(rule, Rule) else named(rule, [*read_steps(rules), *installed_steps(), *builtin_rules()])
    if not isinstance(step, Rule):
        raise UsageError(f"{step.name} is a pass, and has no pattern")
    file, request = read_request(file, target, input_shapes, input_values, dims)
    with blaming(file, request.fixed):
        return explain_rule(file, request, step, node)


def probe(
    command: str | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    runner: str | os.PathLike[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    streak: int | None = None,
    target: TargetSource | None = None,
    operators: Sequence[str] = (),
    opset: int | None = None,
    jobs: int | None = None,
    timeout: float = PROBE_TIMEOUT,
    on_progress: Callable[[int, int], object] | None = None,
) -> ProbeReport:
    """Learns a TOML target from a backend's behaviour. It is written to `output`, if given.

    A `runner`, in `python`, runs random models for so many `minutes`, or until `streak` networks in a row are right.
    The profile extends `target`, and goes on from what `output` holds. `on_progress` is told the seconds spent, and
    of how many. What is learnt goes to the logger "rewriter.probe" as it is found.

    A `command` only accepts or refuses tiny models, each given as `{}`. `on_progress` then counts operators.
    """
    path, progress = None if output is None else Path(output), on_progress or (lambda *_: None)
    if (command is None) == (runner is None):
        raise UsageError("pass either --runner or --command")
    if runner is None:
        from .workflows.probing.probe import probe_command

        if any(option is not None for option in (python, minutes, streak, target)):
            raise UsageError("--python, --minutes, --streak and --target go with --runner")
        return probe_command(command or "", path, _names(operators), opset, jobs, timeout, progress)
    from .workflows.learning.probe import Plan, probe_runner

    if opset is not None:
        raise UsageError("--opset goes with --command. A runner is tried at every opset")
    jobs = (os.cpu_count() or 1) if jobs is None else jobs
    plan = Plan(PROBE_MINUTES if minutes is None else minutes, streak, _names(operators), jobs)
    return probe_runner(runner, python or sys.executable, timeout, path, target, plan, progress)


def inspect(model: ModelSource | ModelFile) -> ModelSummary:
    """The model's inputs, outputs, opsets, operators and size."""
    return summarize(load_connected(model).proto)


def targets() -> list[Target]:
    """The built-in and installed targets, each with its limits and their evidence."""
    return list(known_targets())


def rules() -> list[Rule]:
    """The built-in rules, each with its pattern, identity and exactness."""
    return list(builtin_rules())
