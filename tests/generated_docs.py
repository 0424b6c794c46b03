"""The pages that follow from the code. `python -m tests.generated_docs` writes them."""

from pathlib import Path

import rewriter
from rewriter.backends import opencv
from rewriter.protos.schemas import operator_names, signature
from rewriter.targets.target import spell_release

DOCS = Path(__file__).parents[1] / "docs"
NOTE = "<!-- Written by `python -m tests.generated_docs`. -->"
FORMER_NAMES = {"Upsample": "Resize", "Scatter": "ScatterElements"}
WITH_A_PROFILE = ("bm1684x", "k230", "mnn", "ncnn")  # That file is the list of their limits.
FOLDED = {"Constant", "ConstantOfShape", "Shape", "Size"}


def table(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def operators_page():
    lines = [target for target in opencv.TARGETS if target.name.count(".") == 1]
    # A rule that lowers the rank keeps the operator, so it is no way round one that is missing.
    lowerings = [
        r
        for r in rewriter.rules()
        if r.stage not in ("simplify", "tidy") and not r.function.__module__.endswith(".ranks")
    ]
    rooted = {op for rule in lowerings for op in rule.pattern.operators}

    def cell(op, target):
        schema = signature(op).schema
        if op in target.operators:
            return "kept"
        if op in FOLDED:
            return "folded"
        is_defined = schema.has_function or schema.has_context_dependent_function
        return "rule" if FORMER_NAMES.get(op, op) in rooted else "function" if is_defined else "no"

    rows = [[op, *(cell(op, target) for target in lines)] for op in operator_names()]
    return f"""{NOTE}
# Operators by target

| Entry | Meaning |
| --- | --- |
| kept | The backend computes it, within the [limits](opencv-limits.md). Other forms are rewritten. |
| rule | A rule rewrites it into other operators. `rewriter rules` says when each holds. |
| function | It is replaced by ONNX's own definition of it. |
| folded | It is computed ahead of time, which needs fixed shapes. |
| no | It is declined, unless its result is constant. |

A rewrite succeeds only if the target has what it is made of. OpenCV 4.1 and 4.2 lack powers, casts and
products of two run-time tensors, so they decline many entries that say "rule" or "function".

{table(["Operator", *(target.name.removeprefix("opencv-") for target in lines)], rows)}
"""


def limits_page():
    def releases(limit):
        first, *rest = (spell_release(release) for release in opencv.RELEASES if limit.holds_in(release))
        return f"{first} to {rest[-1]}" if rest else first

    rows = [[f"`{limit.name}`", releases(limit), limit.effect, limit.evidence, limit.reason] for limit in opencv.LIMITS]
    return f"""{NOTE}
# OpenCV's limits

Each limit has a small model that the releases in its range get wrong or refuse: its `witness` in
`rewriter/backends/opencv/limits/`, or an example in `tests/backends/`.
A limit may be drawn wider than the fault, since what was not shown to work is refused. One whose evidence is
"inferred" fails on some releases of its range, and is kept on the others, whose importer works alike.
A limit past which OpenCV misreads or corrupts memory counts as "silently wrong", even where it usually crashes.

{table(["Limit", "Releases", "Past it", "Evidence", "Reason"], rows)}
"""


def other_limits_page():
    families = {}
    for target in rewriter.targets():
        if not target.name.startswith("opencv") and target.name not in ("onnxruntime-1.17.1", *WITH_A_PROFILE):
            family = families.setdefault(target.backends, {})
            for limit in target.limits:
                family.setdefault((limit.name, limit.effect, limit.evidence, limit.reason), []).append(target.name)
    sections = []
    for limits in families.values():
        names = list(dict.fromkeys(name for targets in limits.values() for name in targets))
        rows = [
            [f"`{name}`", "all" if len(targets) == len(names) else ", ".join(targets), *rest]
            for (name, *rest), targets in limits.items()
        ]
        sections.append(
            f"## {', '.join(names)}\n\n{table(['Limit', 'Targets', 'Past it', 'Evidence', 'Reason'], rows)}\n"
        )
    return f"{NOTE}\n# Limits of the other targets\n\n" + "\n".join(sections)


PAGES = {"other-limits.md": other_limits_page, "operators.md": operators_page, "opencv-limits.md": limits_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), "utf-8")
