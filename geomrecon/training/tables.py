"""The papers' tables, as Markdown."""

import re
from collections.abc import Mapping, Sequence

from geomrecon.training.bootstrap import Interval
from geomrecon.training.mesh_evaluation import CRITERIA, MeshEvaluation
from geomrecon.training.voxel_evaluation import Evaluation

Figures = Mapping[str, Mapping[str, float | Interval]]
_TITLES = {
    "iou": "voxel IoU",
    "rotation": "rotation error (°)",
    "translation": "translation error",
    "scale": "scale error (log₂)",
}
# An underscore within a word, or an ampersand that starts no entity, is plain text.
_MARKDOWN_PUNCTUATION = re.compile(r"[|`*\[\]{}]|(?<![^\W_])_|_(?![^\W_])")
_ENTITY_START = re.compile(r"&(?=#?\w+;)")
# Not every Markdown dialect has a backslash escape for these.
_ENTITIES = str.maketrans({"<": "&lt;", ">": "&gt;", "~": "&#126;", "$": "&#36;"})


def format_evaluation(evaluation: Evaluation | MeshEvaluation, name: str = "model") -> str:
    """Tables 1, 2 and 3 for a voxel model, or the snapping poster's table for a mesh model.

    Example:
        >>> from geomrecon import data, models, training
        >>> model = models.build("factored", pretrained_backbone=False)
        >>> result = training.evaluate(model, data.Rooms(1, "test"), detect=False)
        >>> format_evaluation(result).splitlines()[0]
        'Table 1: shape, from true boxes'
    """
    if isinstance(evaluation, MeshEvaluation):
        parts = [percent_table({name: evaluation.summary()})]
        if precision := evaluation.average_precision:
            parts.append(class_table({criterion: (precision, criterion) for criterion in CRITERIA}))
        return "\n\n".join(parts)
    rows = {name: evaluation.summary()}
    parts = ["Table 1: shape, from true boxes", measure_tables(rows, ["iou"])]
    parts += ["Table 2: pose, from true boxes", measure_tables(rows, list(_TITLES)[1:])]
    if evaluation.average_precision:
        parts += ["Table 3: from detections", precision_table({name: evaluation.average_precision})]
    return "\n\n".join(parts)


def measure_tables(methods: Mapping[str, Figures], scores: Sequence[str] = tuple(_TITLES)) -> str:
    """One table for each score, with a row for each method."""
    tables = []
    for score in scores:
        measures = list(next(iter(methods.values()))[score])
        sign = "≥" if score == "iou" else "≤"
        header = [_TITLES[score], *(name.replace("share@", f"% {sign} ") for name in measures)]
        rows = [
            [method, *(_cell(figures[score][name], score, name) for name in measures)]
            for method, figures in methods.items()
        ]
        tables.append(markdown(header, rows))
    return "\n\n".join(tables)


def means_table(methods: Mapping[str, Figures]) -> str:
    """Only the mean of each score, with a row for each method."""
    rows = [
        [method, *(_cell(figures[score]["mean"], score, "mean") for score in _TITLES)]
        for method, figures in methods.items()
    ]
    return markdown(["mean", *_TITLES.values()], rows)


def precision_table(methods: Mapping[str, Mapping[str, float]]) -> str:
    criteria = next(iter(methods.values()))
    rows = [[name, *(f"{100 * ap[name]:.1f}" for ap in methods.values())] for name in criteria]
    return markdown(["average precision (%)", *methods], rows)


def percent_table(methods: Mapping[str, Figures]) -> str:
    """The mean of each of a mesh model's scores, with a row for each method."""
    rows = [
        [method, *(_cell(figure["mean"], score, "share") for score, figure in figures.items())]
        for method, figures in methods.items()
    ]
    return markdown(["%", *next(iter(methods.values()))], rows)


def class_table(rows: Mapping[str, tuple[Mapping[str, float], str]]) -> str:
    """Each row shows one criterion of an `average_precision`, by class and as a mean."""
    first, _ = next(iter(rows.values()))
    classes = [name.removeprefix("box/") for name in first if name.startswith("box/")]
    cells = [
        [
            row,
            *(
                f"{100 * ap[key]:.1f}"
                for key in (*(f"{criterion}/{c}" for c in classes), criterion)
            ),
        ]
        for row, (ap, criterion) in rows.items()
    ]
    return markdown(["average precision (%)", *classes, "mean"], cells)


def escape_markdown(text: str) -> str:
    """`text` on one line, with no control character and no Markdown or HTML markup."""
    text = "".join(repr(character)[1:-1] for character in text)  # Also doubles backslashes.
    text = _ENTITY_START.sub("&amp;", text).translate(_ENTITIES)
    return _MARKDOWN_PUNCTUATION.sub(r"\\\g<0>", text)


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """The header and the first column hold names, which are escaped. The rest are figures."""
    header = [escape_markdown(name) for name in header]
    rows = [[escape_markdown(name), *figures] for name, *figures in rows]
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = [
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        for row in (header, rule, *rows)
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(figure: float | Interval, score: str, measure: str) -> str:
    factor = 100 if measure.startswith("share") else 1
    digits = 1 if factor == 100 or score == "rotation" else 3
    if not isinstance(figure, Interval):
        return f"{figure * factor:.{digits}f}"
    return "{} [{}, {}]".format(*(f"{part * factor:z.{digits}f}" for part in figure))
