"""The `rewriter` command. Exit status: 0 done; 1 does not fit, or differs; 2 bad input or usage."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from .. import api
from ..language.library import installed_steps
from ..protos.files import load
from ..protos.renaming import read_renaming
from ..protos.transaction import Transaction
from ..support.errors import InvalidModelError, RewriterError, UnsupportedModelError, UsageError
from ..targets.registry import family_of, find_target
from ..workflows.blame import blaming
from ..workflows.checking import picturing_refusal
from ..workflows.confirming import fit_or_learn
from ..workflows.options import read_request
from ..workflows.picturing import page_path, write_page
from ..workflows.rewriting import Fitted
from . import arguments, display, driveworks, hook, parameters
from .commits import Commit
from .probe import probe
from .settings import Settings

DOES_NOT_FIT, BAD_INPUT = 1, 2

_QUALIFIERS = ("allow_approximate", "disable", "min_cosine", "tolerance")  # Options that ask for nothing alone.
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


def _status(error: RewriterError) -> int:
    return (
        DOES_NOT_FIT
        if isinstance(error, UnsupportedModelError) and not isinstance(error, InvalidModelError)
        else BAD_INPUT
    )


def _as_json(error: RewriterError) -> dict[str, object]:
    return {"error": str(error), "blockers": getattr(error, "blockers", ())}


class _Commands(click.Group):
    command_class = parameters.Command

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except RewriterError as error:
            if context.meta.get("json"):
                display.as_json(_as_json(error))
            display.error(error)
            context.exit(_status(error))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rewriter")
def main() -> None:
    """Rewrite ONNX models so that restricted backends compute them correctly."""


main.add_command(probe)


@main.command()
@click.argument("model", type=parameters.PATH)
@click.option("--output", "-o", type=parameters.PATH, help="Where to write the result.")
@click.option("--in-place", is_flag=True, help="Overwrite MODEL.")
@parameters.request
@parameters.several("--rename", arguments.read_renames, "OLD=NEW", "Rename an input or output.")
@parameters.verify
@parameters.criterion
@click.option("--inputs", metavar="FILE.npz", help=parameters.FEED_HELP)
@parameters.backend("Rewrite until this backend, or this runner, computes the result correctly.")
@click.option("--save-target", type=parameters.PATH, metavar="T.toml", help="With --on: add what was learnt to this.")
@click.option(
    "--driveworks-json", type=parameters.PATH, metavar="ENGINE.json", help="Also write DriveWorks' metadata file."
)
@click.option("--mean", metavar="R,G,B", help="For that file: what is subtracted from each pixel. Default: 0.")
@click.option(
    "--scale", callback=parameters.read_by(arguments.read_number), help="For that file: the factor. Default: 1."
)
@parameters.html
@parameters.as_json
def rewrite(
    model: Path,
    output: Path | None,
    in_place: bool,
    settings: Settings,
    driveworks_json: Path | None,
    mean: str | None,
    scale: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Write a model that fits the target."""
    destination = model if in_place else output or settings.output_for(model)
    if destination is None or (in_place and output):
        raise UsageError("pass either --output or --in-place")
    if not driveworks_json and (mean is not None or scale is not None):
        raise UsageError("--mean and --scale go with --driveworks-json")
    metadata = driveworks.metadata(arguments.read_numbers(mean or "0"), 1 if scale is None else scale)
    if driveworks_json and driveworks_json.resolve() in (model.resolve(), destination.resolve()):
        raise UsageError(f"the metadata would overwrite the model {driveworks_json}")
    if (html := options["html"]) and html.resolve() in (
        destination.resolve(),
        (driveworks_json or destination).resolve(),
    ):
        raise UsageError(f"the page would overwrite {html}")
    with display.working(f"Rewriting {model}"):
        fitted = _fitted(model, settings, **options)
        if driveworks_json and driveworks_json.resolve() in fitted.file.data_files:
            raise UsageError(f"the metadata would overwrite the weights {driveworks_json}")
        fitted.free_source()
        with Transaction() as transaction:
            fitted.save(destination, transaction)
            if driveworks_json:
                transaction.write(driveworks_json, [metadata])
    display.as_json(fitted.report) if as_json else display.rewritten(fitted.report, model, destination)
    if driveworks_json and not as_json:
        display.wrote(driveworks_json, driveworks.NOTICE)


def _fitted(
    model: Path,
    settings: Settings,
    verify: bool,
    inputs: str | None,
    on: str | None,
    python: str | None,
    timeout: float,
    save_target: Path | None,
    html: Path | None,
    **given: Any,
) -> Fitted:
    """A function of its own, so that the source's weights are gone before the result is serialized."""
    file = load(model)
    options = settings.options_for(file, given)
    renamed = read_renaming(file.proto.graph, options.pop("rename"))
    file, request = read_request(file, **options)
    if not (on or renamed or request.rules or any(value for key, value in options.items() if key not in _QUALIFIERS)):
        raise UsageError("nothing is asked for: pass --target, for example --target opencv-4.5")
    with blaming(file, request.fixed), picturing_refusal(file, request, page := page_path(html, file)):
        fitted = fit_or_learn(file, request, renamed, verify, inputs, on, python, timeout, save_target)
        write_page(page, file, request, fitted.report, [fitted.file.proto])
    return fitted


_files = click.argument("models", nargs=-1, type=parameters.PATH)
_changed = click.option(
    "--changed", is_flag=True, help="Take MODELS for the files of a Git commit, and find the models that it concerns."
)


def _for_each(
    files: Sequence[Path], changed: bool, settings: Settings, as_json: bool, act: Callable[[Path], tuple[object, bool]]
) -> None:
    """`act` gives a report and whether all is well. After an error, the other files still deserve an answer."""
    if not (files or changed):
        raise click.MissingParameter(param_hint="'MODELS...'", param_type="argument")
    commit = Commit(files, settings) if changed else None
    models = commit.models() if commit else files
    status, reports = 0, dict[str, object]()
    for model in dict.fromkeys(model for model in models if not settings.excludes(model)):
        try:
            reports[str(model)], is_well = act(model)
            if commit and is_well:
                commit.require_staged(model)
            status = max(status, 0 if is_well else DOES_NOT_FIT)
        except RewriterError as error:
            display.error(error)
            reports[str(model)], status = _as_json(error), max(status, _status(error))
    if as_json:
        display.as_json(reports)
    click.get_current_context().exit(status)


@main.command()
@_files
@_changed
@parameters.request
@click.option("--quiet", "-q", is_flag=True, help="Say nothing of models that fit.")
@parameters.verbose
@parameters.html
@parameters.as_json
def check(
    models: tuple[Path, ...],
    changed: bool,
    settings: Settings,
    quiet: bool,
    verbose: bool,
    html: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Say whether the target computes each model correctly as it is."""
    if html and (changed or len(models) > 1):
        raise UsageError("--html shows one model")

    def act(model: Path) -> tuple[object, bool]:
        with display.working(f"Checking {model}"):
            report = hook.check(model, settings, given, html)
        if not (as_json or (quiet and report)):
            display.checked(report, model, verbose)
        return report, report.fits

    _for_each(models, changed, settings, as_json, act)


@main.command()
@_files
@_changed
@parameters.request
@parameters.verify
@parameters.as_json
def fix(models: tuple[Path, ...], changed: bool, settings: Settings, verify: bool, as_json: bool, **given: Any) -> None:
    """Rewrite, in place or into their siblings, the models that need it. Exits with 1 if it wrote any."""

    def act(model: Path) -> tuple[object, bool]:
        with display.working(f"Fixing {model}"):
            written = hook.fix(model, settings, given, verify)
        if written and not as_json:
            display.fixed(written[0], model, written[1])
        return written and written[0], written is None

    _for_each(models, changed, settings, as_json, act)


@main.command()
@click.argument("model", type=parameters.PATH)
@click.option("--output", "-o", type=parameters.PATH, required=True, metavar="DIR", help="Where to write the parts.")
@parameters.several("--inputs", arguments.read_names, "A,B", "The tensors or nodes at which the core begins.")
@parameters.several("--outputs", arguments.read_names, "C,D", "The tensors or nodes at which the core ends.")
@click.option("--cores", type=int, metavar="N", help="Cut out so many cores at most. Default: 1.")
@parameters.request
@parameters.verify
@parameters.criterion
@click.option("--feed", metavar="FILE.npz", help=parameters.FEED_HELP)
@parameters.html
@parameters.as_json
def split(
    model: Path,
    output: Path,
    inputs: list[str],
    outputs: list[str],
    settings: Settings,
    verify: bool,
    feed: str | None,
    html: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Cut a model into a core for the backend, and what runs before and after it."""
    from ..workflows.splitting.pinning import part_sizes
    from ..workflows.splitting.splitting import Cuts, split_file

    with display.working(f"Splitting {model}"):
        options = settings.options_for(file := load(model), given)
        del options["rename"]
        options["input_shapes"], options["dims"], sizes = part_sizes(
            file.proto, options["input_shapes"], options["dims"]
        )
        cuts = Cuts(inputs, outputs, 1 if (cores := options.pop("cores")) is None else cores, sizes)
        file, request = read_request(file, **options)
        with blaming(file, request.fixed):
            result = split_file(file, request, cuts, verify, feed, output, page_path(html, file))
    display.as_json(result.report) if as_json else display.split(result.report, output)


@main.command()
@click.argument("model", type=parameters.PATH)
@click.argument("other", type=parameters.PATH, required=False)
@click.option("--inputs", metavar="FILE.npz", help=parameters.FEED_HELP)
@parameters.fixed_inputs
@parameters.backend("Run OTHER on this backend, such as opencv, or by this runner.")
@parameters.criterion
@click.option("--minimal", metavar="FILE.onnx", help="Write a small model that shows the backend's fault.")
@parameters.as_json
@click.pass_context
def verify(context: click.Context, /, model: Path, other: Path | None, as_json: bool, **options: Any) -> None:
    """Compare OTHER, or MODEL itself, with what MODEL computes on ONNX Runtime. OTHER may be a split's manifest."""
    with display.working(f"Running {model}"):
        report = api.verify(model, other, **options)
    display.as_json(report) if as_json else display.verified(report)
    context.exit(0 if report else DOES_NOT_FIT)


@main.command()
@click.argument("model", type=parameters.PATH)
@click.argument("rule")
@click.argument("node", required=False)
@parameters.rules
@parameters.target
@parameters.fixed_inputs
@parameters.settings
@parameters.as_json
def why(model: Path, rule: str, node: str | None, settings: Settings, as_json: bool, **given: Any) -> None:
    """Say whether RULE applies at NODE, or at each node of its operator, and if not, why."""
    options = settings.options_for(load(model), given)
    explanations = api.why(model, rule, node, **{key: options[key] for key in given})
    display.as_json(explanations) if as_json else display.explained(explanations, rule)


@main.command()
@click.argument("model", type=parameters.PATH)
@parameters.as_json
def inspect(model: Path, as_json: bool) -> None:
    """Show a model's inputs, outputs, opset, operators and size."""
    (display.as_json if as_json else display.summary)(api.inspect(model))


@main.command()
@click.argument("name", required=False)
@parameters.verbose
@parameters.as_json
def targets(name: str | None, verbose: bool, as_json: bool) -> None:
    """List the families of targets, the targets of the family NAME, or the limits of the target NAME."""
    found = [target for target in api.targets() if not name or family_of(target.name) == name.lower()]
    is_one = name is not None and len(found) <= 1
    found = found or [find_target(name or "")]
    if as_json:
        display.as_json([display.describe_target(target) for target in found])
    elif is_one:
        display.limits(found[0])
    else:
        display.targets(found) if name or verbose else display.families(found)


@main.command()
@parameters.as_json
def rules(as_json: bool) -> None:
    """List the built-in rules, and those of installed packages."""
    steps = [*api.rules(), *installed_steps()]
    (display.as_json if as_json else display.rules)([display.describe_rule(step) for step in steps])


def run() -> None:
    """The command as a process."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        main(prog_name="rewriter")
    finally:
        gc.freeze()  # Or Python would take the model's graph apart, node by node, before it exits.
