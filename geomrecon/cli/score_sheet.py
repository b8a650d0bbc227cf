"""The scores of `geomrecon compare` as a table, JSON or CSV."""

import csv
import io
import json
import math
import statistics
from typing import Literal, NamedTuple

from geomrecon.cli.messages import printable

_HEADINGS = {
    "chamfer": "chamfer",
    "normal_consistency": "normals",
    "abs_normal_consistency": "|normals|",
}


class Row(NamedTuple):
    name: str
    status: Literal["ok", "failed", "bad target"]
    problem: str | None
    scores: dict[str, float]  # empty for a bad target


def as_table(rows: list[Row]) -> str:
    columns = [name for name in _columns(rows) if name in _HEADINGS or name.startswith("f1")]
    lines = [["name", *(_HEADINGS.get(name, f"{name.upper()} %") for name in columns), ""]]
    summaries = _summaries(rows) if len(rows) > 1 else {}
    for name, status, _, scores in rows + [Row(k, "ok", None, v) for k, v in summaries.items()]:
        cells = [_cell(column, scores.get(column)) for column in columns]
        lines.append([printable(name), *cells, "" if status == "ok" else status])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), status]).rstrip()
        for name, *cells, status in lines
    ]
    if summaries:
        text.insert(1 + len(rows), "-" * len(text[0]))
        text.append(
            "{ok} scored, {failed} failed (counted above), {bad_target} with a bad target "
            "(not counted)".format(**_counts(rows))
        )
    return "\n".join(text) + "\n"


def as_json(rows: list[Row]) -> str:
    def finite(scores: dict[str, float]) -> dict[str, float | None]:
        """JSON has no infinity."""
        values = {column: scores.get(column, math.nan) for column in columns}
        return {name: value if math.isfinite(value) else None for name, value in values.items()}

    columns = _columns(rows)
    pairs = [
        {"name": row.name, "status": row.status, "problem": row.problem, **finite(row.scores)}
        for row in rows
    ]
    summaries = {name: finite(scores) for name, scores in _summaries(rows).items()}
    sheet = {"format_version": 1, "counts": _counts(rows), **summaries, "pairs": pairs}
    return json.dumps(sheet, indent=2) + "\n"


def as_csv(rows: list[Row]) -> str:
    text, columns = io.StringIO(), _columns(rows)
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["name", "status", *columns, "problem"])
    for name, status, problem, scores in rows:
        writer.writerow(
            [
                _escape_csv_formula(name),
                status,
                *map(scores.get, columns),
                _escape_csv_formula(problem or ""),
            ]
        )
    return text.getvalue()


FORMATS = {"table": as_table, "json": as_json, "csv": as_csv}


def _columns(rows: list[Row]) -> list[str]:
    return next((list(row.scores) for row in rows if row.scores), [])


def _counts(rows: list[Row]) -> dict[str, int]:
    statuses: list[str] = [row.status for row in rows]
    return {name: statuses.count(name.replace("_", " ")) for name in ("ok", "failed", "bad_target")}


def _summaries(rows: list[Row]) -> dict[str, dict[str, float]]:
    columns = {name: [row.scores[name] for row in rows if row.scores] for name in _columns(rows)}
    return {
        label: {name: summarise(values) for name, values in columns.items()}
        for label, summarise in (("mean", statistics.fmean), ("median", statistics.median))
    }


def _cell(column: str, value: float | None) -> str:
    if value is None:
        return "-"
    if column == "chamfer":
        return f"{value:.4g}"
    return f"{value:.3f}" if column in _HEADINGS else f"{100 * value:.1f}"


def _escape_csv_formula(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
