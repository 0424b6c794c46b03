"""A split on disk: its parts, and the manifest that lists them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import onnx

from ...protos.files import ModelFile, load
from ...protos.saving import ModelWriter, remove_model
from ...protos.transaction import Transaction
from ...support.errors import InvalidModelError
from ...support.reports import SplitReport
from .parts import ONE_CORE, Split

NEWEST_FORMAT = 2  # It differs from 1 only in that there may be several cores.
MANIFEST_SUFFIX = "_split.json"


@dataclass(frozen=True)
class Manifest:
    files: dict[str, Path]  # By role, in running order.
    outputs: list[str]

    def load_parts(self) -> dict[str, onnx.ModelProto]:
        return {role: load(path).proto for role, path in self.files.items()}


def save_split(split: Split, folder: Path, stem: str, source: ModelFile, is_external: Mapping[str, bool]) -> None:
    """Parts that an earlier split of this name left, and this one lacks, are removed.

    Several parts cannot be replaced at once. While they are, the manifest lists stand-ins for the new ones.
    """
    manifest, report, listed = folder / f"{stem}{MANIFEST_SUFFIX}", split.report, set[Path]()
    with suppress(InvalidModelError):
        listed = set(read_manifest(manifest).files.values())
    roles = list(dict.fromkeys([*ONE_CORE, *split.parts, *_numbered_roles(folder, stem)]))
    # Two sets, since a run that was killed may have left one of them in use.
    sets = [{role: folder / f".{stem}_{role}.{turn}.onnx" for role in roles} for turn in (1, 2)]
    stand_ins = next((names for names in sets if listed.isdisjoint(names.values())), sets[0])
    all_stand_ins = [path for names in sets for path in names.values()]
    was_cut_short = not listed.isdisjoint(all_stand_ins)
    with Transaction() as transaction:
        transaction.make_folder(folder)
        writers = {
            part.role: ModelWriter(
                deepcopy(split.parts[part.role]), folder / part.file, transaction, source, is_external[part.role]
            )
            for part in report.parts
        }
        if listed:
            for role, writer in writers.items():
                writer.write_stand_in(stand_ins[role])
            parts = tuple(replace(part, file=stand_ins[part.role].name) for part in report.parts)
            transaction.write(manifest, [_manifest(replace(report, parts=parts))])
        for stale in (folder / f"{stem}_{role}.onnx" for role in roles if role not in writers):
            if stale in listed or was_cut_short or not os.path.lexists(stale):  # A kill may have left traces of it.
                remove_model(stale, transaction, source)
        for writer in writers.values():
            writer.write()
        transaction.write(manifest, [_manifest(report)])
        for stand_in in all_stand_ins:
            transaction.remove(stand_in)


def _numbered_roles(folder: Path, stem: str) -> list[str]:
    """Those of which an earlier split into several cores has left something."""
    form = re.compile(rf"\.?{re.escape(stem)}_((?:core|between)\d+)\.")
    with suppress(OSError):
        return sorted(match[1] for path in folder.iterdir() if (match := form.match(path.name)))
    return []


def _manifest(report: SplitReport) -> bytes:
    oldest = 1 if all(part.role in ONE_CORE for part in report.parts) else NEWEST_FORMAT
    content = {"format": oldest, "target": report.target, "outputs": report.outputs}
    return (json.dumps({**content, "parts": [asdict(part) for part in report.parts]}, indent=2) + "\n").encode()


def is_manifest(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).endswith(MANIFEST_SUFFIX)


def read_manifest(manifest: Path) -> Manifest:
    try:
        content = json.loads(manifest.read_bytes())
        if content["format"] > NEWEST_FORMAT:
            raise InvalidModelError(f"{manifest} was written by a newer rewriter")
        files = {str(part["role"]): manifest.with_name(part["file"]) for part in content["parts"]}
        return Manifest(files, list(content["outputs"]))
    except OSError as error:
        raise InvalidModelError(f"{manifest}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidModelError(f"{manifest} is not the manifest of a split: {error!r}") from None
