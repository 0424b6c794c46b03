"""`[tool.rewriter]` in the user's pyproject.toml: what the commands do to a model unless told otherwise."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from ..ir.free_sizes import dimension_names
from ..ir.inputs import declared_sizes
from ..protos.files import MODEL_SUFFIXES, ModelFile, in_real_folder
from ..protos.scopes import fed_inputs
from ..protos.versions import OLDEST_OPSET
from ..support.tables import Table, read_toml
from ..workflows.converting import InputOptions, images_of, read_flag, read_layout, read_type
from .arguments import (
    by_input,
    read_dims,
    read_flagged,
    read_number,
    read_numbers,
    read_shapes,
    read_sizes,
    read_values,
)

FORMAT = 1

_OPTIONS = """target input-shapes input-shape input-values input-value opset rename rules disable allow-approximate
    min-cosine tolerance output dims dim cores input-type input-layout reverse-channels input-mean input-std""".split()
_STEM = "{stem}"


@dataclass(frozen=True)
class _Section:
    files: Sequence[str] | None  # None is all.
    options: dict[str, Any]  # By the keywords of `rewrite`, and "output".


class Settings:
    def __init__(self, folder: Path = Path(), sections: Sequence[_Section] = (), excluded: Sequence[str] = ()) -> None:
        self._folder, self._sections, self._excluded = folder, sections, excluded

    def options_for(self, file: ModelFile, given: Mapping[str, Any], path: Path | None = None) -> dict[str, Any]:
        """The settings for the file, or for one at `path`, under what is `given`. Only a split is given `cores`."""
        options = _concerning(file.proto, self.written_for(path or file.path or Path()), is_split="cores" in given)
        _yield_sizes(file.proto, options, given)
        for key, value in given.items():
            if isinstance(value, dict) and "" not in (*value, *options.get(key, ())):
                value = {**options.get(key, {}), **value}
            elif key in ("rules", "disable"):
                value = [*options.get(key, ()), *value]
            options[key] = value if value or type(value) in (int, float) else options.get(key, value)
        return options

    def written_for(self, model: Path) -> dict[str, Any]:
        """An override replaces the keys that it sets, and a later one wins."""
        options: dict[str, Any] = {}
        for section in self._sections:
            if section.files is None or self._matches(model, section.files):
                options |= section.options
        return options

    def files_for(self, model: Path) -> list[Path]:
        """Those that say how the model is rewritten."""
        options = self.written_for(model)
        named = [options.get("target", ""), *options.get("rules", ())]
        return [self._folder / "pyproject.toml", *(Path(name) for name in named if _is_file_name(name))]

    def excludes(self, model: Path) -> bool:
        return bool(self._excluded) and self._matches(model, self._excluded)

    def _matches(self, model: Path, patterns: Sequence[str]) -> bool:
        from pathspec import GitIgnoreSpec

        path, folder = in_real_folder(model), self._folder.resolve()
        return path.is_relative_to(folder) and GitIgnoreSpec.from_lines(patterns).match_file(path.relative_to(folder))

    def output_for(self, model: Path) -> Path | None:
        """The generated sibling of a source model, if it has one."""
        template = self.written_for(model).get("output")
        return model.parent / template.replace(_STEM, model.stem) if template else None

    def source_of(self, model: Path) -> Path | None:
        """The model that this one is generated from, going by its name."""
        for template in filter(None, (section.options.get("output") for section in self._sections)):
            before, after = map(re.escape, template.split(_STEM))
            if match := re.fullmatch(f"(.*/)?{before}([^/]+){after}", model.as_posix()):
                named = [Path(match[1] or "", match[2] + suffix) for suffix in MODEL_SUFFIXES]
                if sources := [source for source in named if self.output_for(source) == model != source]:
                    return next(filter(Path.exists, sources), sources[0])
        return None


def _yield_sizes(proto: onnx.ModelProto, options: dict[str, Any], given: Mapping[str, Any]) -> None:
    """A size that is given wins over the settings, even where those say it the other way."""
    for name, tensor in (fed := fed_inputs(proto)).items():
        dims, names = {dim.dim_param for dim in tensor.shape.dim}, {name, *[""] * (len(fed) == 1)}
        if names & set(given.get("input_shapes") or ()):
            options["dims"] = {dim: size for dim, size in options["dims"].items() if dim not in dims}
        for key in names & set(options["input_shapes"]) if dims & set(given.get("dims") or ()) else ():
            pairs = zip(tensor.shape.dim, options["input_shapes"].pop(key), strict=False)
            options["dims"] |= {dim.dim_param: size for dim, size in pairs if dim.dim_param}


def _concerning(proto: onnx.ModelProto, options: Mapping[str, Any], is_split: bool) -> dict[str, Any]:
    """Settings cover many models, so the inputs and outputs that this one lacks, or has fixed, are left out."""
    fed, outputs = fed_inputs(proto), [value.name for value in proto.graph.output]
    free = [name for name, tensor in fed.items() if None in (declared_sizes(tensor) or [None])]
    inner = [name for node in proto.graph.node for name in node.output] if is_split else []
    declared = [dim.dim_param for x in proto.graph.value_info if is_split for dim in x.type.tensor_type.shape.dim]
    converts = not options.keys().isdisjoint(InputOptions.__annotations__)  # Finding the images walks the graph.
    unnamed = [""] * bool(converts and images_of(proto))
    concerned = {
        "input_shapes": [*free, *[""] * bool(free), *inner],
        "input_values": [*fed, *[""] * bool(fed)],
        "rename": [*fed, *outputs, ""],
        "dims": [*dimension_names(proto), *declared],
        **dict.fromkeys(InputOptions.__annotations__, (*fed, *unnamed)),
        "input_type": [*fed, *unnamed, *[""] * (len(fed) == 1)],
    }
    kept = {key: value for key, value in options.items() if key != "output" and (is_split or key != "cores")}
    return kept | {key: {k: v for k, v in kept.get(key, {}).items() if k in names} for key, names in concerned.items()}


def find_settings() -> Settings:
    """The nearest, from the working directory up. Never those beside a model, since settings can name code to run."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        path = Path(os.path.relpath(folder / "pyproject.toml"))
        if path.is_file() and isinstance(tools := read_toml(path).get("tool"), dict) and "rewriter" in tools:
            return _read(
                Table({}, (), path, "tool.").inner(
                    "rewriter", tools["rewriter"], [*_OPTIONS, "format", "exclude", "overrides"]
                )
            )
        if (folder / ".git").exists():
            break
    return Settings()


def _read(table: Table) -> Settings:
    table.require_format(FORMAT)
    sections = [_Section(None, _options(table))]
    for content in table.each("overrides", dict):
        override = table.inner("overrides", content, ["files", *_OPTIONS])
        if "files" not in override:
            raise table.error("overrides", "each needs 'files', the patterns of the paths that it is for")
        sections.append(_Section(override.each("files", str, _pattern), _options(override)))
    return Settings(table.path.parent, sections, table.each("exclude", str, _pattern))


def _pattern(text: str) -> str:
    return re.sub(r"^\./", "/", text.replace("\\", "/"))


def _is_file_name(name: str) -> bool:
    return name.lower().endswith((".py", ".toml"))


def _options(table: Table) -> dict[str, Any]:
    def beside(name: str) -> str:
        """Files are named from the folder of the settings. Anything else is a built-in name."""
        return str(table.path.parent / Path(name.replace("\\", "/")).expanduser()) if _is_file_name(name) else name

    options = {
        "target": beside(target) if (target := table.get("target", str)) else None,
        "opset": table.number("opset", OLDEST_OPSET),
        "rename": table.get("rename", dict),
        "allow_approximate": table.get("allow-approximate", bool),
        "min_cosine": _share(table, "min-cosine"),
        "tolerance": _share(table, "tolerance"),
        "rules": table.each("rules", str, beside) if "rules" in table else None,
        "disable": table.each("disable", str) if "disable" in table else None,
        "output": _template(table),
        "input_shapes": _by_input(table, "input-shape", read_shapes, lambda s: read_sizes(str(s))),
        "input_values": _by_input(table, "input-value", read_values, lambda value: value),
        "dims": _by_input(table, "dim", read_dims, lambda size: read_dims([f"NAME={size}"])["NAME"]),
        "cores": table.number("cores", 1),
        "input_type": _by_input(table, "input-type", by_input(read_type), read_type),
        "input_layout": _by_input(table, "input-layout", by_input(read_layout), read_layout),
        "reverse_channels": _by_input(table, "reverse-channels", _names_or_truth, read_flag),
        "input_mean": _by_input(table, "input-mean", _numbers, lambda given: read_numbers(_unquoted(given))),
        "input_std": _by_input(table, "input-std", _numbers, lambda given: read_numbers(_unquoted(given))),
    }
    return {name: value for name, value in options.items() if value is not None}


def _unquoted(given: object) -> str:
    return ",".join(map(str, given)) if isinstance(given, list) else str(given)


def _numbers(texts: Iterable[str]) -> dict[str, Any]:
    """Several texts without names are the numbers of one input."""
    named = [text for text in texts if re.search("[:=]", text)]
    return by_input(read_numbers)([*named, *filter(None, [",".join(text for text in texts if text not in named)])])


def _names_or_truth(texts: Iterable[str]) -> dict[str, Any]:
    return read_flagged("" if x.lower() in ("true", "yes") else x for x in texts if x.lower() not in ("false", "no"))


def _share(table: Table, key: str) -> float | None:
    with table.blaming(key):
        return read_number(str(table.raw(key))) if key in table else None


def _by_input(
    table: Table, option: str, read_texts: Callable[[Iterable[str]], dict[str, Any]], read: Callable[[Any], Any]
) -> dict[str, Any] | None:
    """A table by input name, or what the option takes on the command line, or the one input's own list."""
    keys = [key for key in (option, f"{option}s") if key in table]
    if len(keys) > 1:
        raise table.error(option, f"it is also given as '{option}s'")
    for key in keys:
        value = table.raw(key)
        texts = value if isinstance(value, list) else [value]
        with table.blaming(key):
            if all(isinstance(text, str) for text in texts):
                return read_texts(texts)
            return {name: read(item) for name, item in (value if isinstance(value, dict) else {"": value}).items()}
    return None


def _template(table: Table) -> str | None:
    """The empty one, in an override, goes back to rewriting in place."""
    template = table.get("output", str)
    if not template:
        return template
    path = Path(template.replace("\\", "/"))
    if template.count(_STEM) != 1 or _STEM not in path.name or path.is_absolute() or ".." in path.parts:
        raise table.error("output", f"it is a name beside or below the source, like '{_STEM}.fitted.onnx'")
    return path.as_posix()
