"""Records as text: aligned tables, JSON, CSV, and one-line summaries."""

import csv
import json
import math
import re
from typing import Any, TextIO

import numpy as np

from advdim_cli.analysis import tables
from advdim_cli.analysis.choices import choice_table, scored_text
from advdim_cli.analysis.curves import wilson_interval
from advdim_cli.analysis.findings import audit_counts
from advdim_cli.reporting import log, printable
from advdim_cli.store.records import (
    NO_ATTACK,
    AttackResult,
    Choice,
    Curves,
    Distances,
    Model,
    Result,
    Sweep,
    WithRecipe,
)
from advdim_cli.store.schema import FORMAT, FORMAT_VERSION, Record
from advdim_cli.store.writing import jsonable

_CSV_BLOCK = 2**14
_HASHES = ("provenance", "fingerprint", "experiment", "selection", "trained_on", "chosen_on_data")


def cell_text(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    if isinstance(value, dict):
        return ", ".join(f"{key}={cell_text(item)}" for key, item in value.items() if item is not None)
    if isinstance(value, list | tuple | np.ndarray):
        return ",".join(map(cell_text, value[:20])) + (",..." if len(value) > 20 else "")
    return printable(str(value))


def aligned(columns: tables.Columns) -> str:
    cells = [[name, *map(cell_text, column)] for name, column in columns.items()]
    widths = [max(map(len, column)) for column in cells]
    return "\n".join("  ".join(map(str.rjust, row, widths, strict=True)) for row in zip(*cells, strict=True))


def write_table(record: Record, stream: TextIO) -> None:
    facts = {"kind": record.kind, **tables.attributes(record)}
    findings = facts.pop("findings", {})
    if isinstance(record, Choice):
        facts["scores"] = scored_text(record)
    if isinstance(record, Sweep):
        facts["samples"] = len(record.sample)
    facts |= {
        key: array for key, array in record.arrays().items() if key in ("class_name", "feature_name", "mean", "std")
    }
    facts["reachable"] = (
        record.reachable_names() if isinstance(record, WithRecipe) else getattr(record, "reachable", None)
    )
    facts["datasets"] = "  ".join(f"{key}{list(array.shape)}" for key, array in record.arrays().items())
    lines = [(key, cell_text(value)) for key, value in facts.items() if key not in _HASHES and value is not None]
    lines = [(key, text) for key, text in lines if text]
    lines += [("warning", printable(text)) for text in findings.values()]
    width = max(len(key) for key, _ in lines)
    columns, thinned = tables.shortened(record)
    stream.write("".join(f"{key:{width}}  {text}\n" for key, text in lines) + f"\n{aligned(columns)}\n")
    if thinned:
        stream.write("(some of the budgets; --format csv gives them all)\n")


def write_json(record: Record, stream: TextIO) -> None:
    """Attributes and datasets under their own names. Examples, matrices and weights appear only in `shapes`."""
    arrays = record.arrays()
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, "kind": record.kind, **tables.attributes(record)}
    document["shapes"] = {key: array.shape for key, array in arrays.items()}
    if isinstance(record, Result | Choice):
        columns = tables.summary(record)
        document["summary"] = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    document |= {
        key: array
        for key, array in arrays.items()
        if isinstance(array, np.ndarray) and key not in ("mask", "basis", "trigger", "importance")
    }
    stream.write(json.dumps(jsonable(document), allow_nan=False) + "\n")


def write_csv(record: Record, stream: TextIO) -> None:
    write_columns(tables.tidy(record), stream)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if re.match(r"\s*(?:[=@]|[-+](?![\d.]*$))", cell) else cell


def _csv_cells(column: np.ndarray) -> list[str]:
    cells = column.astype(str).tolist()
    return list(map(_as_text, cells)) if column.dtype.kind in "OU" else cells


def write_columns(columns: tables.Columns, stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_as_text, columns))
    for start in range(0, len(next(iter(columns.values()))), _CSV_BLOCK):
        writer.writerows(
            zip(*(_csv_cells(column[start : start + _CSV_BLOCK]) for column in columns.values()), strict=True)
        )


def write_rows(rows: Any, form: str, stream: TextIO) -> None:
    """Dicts with the same keys as a table, JSON or CSV."""
    if form == "json":
        stream.write(json.dumps(jsonable(rows), allow_nan=False) + "\n")
        return
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    if form == "csv":
        write_columns(columns, stream)
    else:
        known = {name: each for name, each in columns.items() if each.dtype.kind != "f" or not np.isnan(each).all()}
        stream.write(aligned(known) + "\n")


FORMATS = {"table": write_table, "json": write_json, "csv": write_csv}


def exponent_text(curves: Curves) -> str:
    fitted = f"{curves.exponent:.2f}" if math.isfinite(curves.exponent) else "none"
    if math.isfinite(curves.exponent_low):
        fitted += f" (95%: {curves.exponent_low:.2f} to {curves.exponent_high:.2f})"
    theory = f"1/q = {curves.exponent_theory:.3g}" if math.isfinite(curves.exponent_theory) else "does not apply"
    return f"fitted exponent {fitted}; theory {theory}"


def certificate_text(curves: Curves) -> str:
    whose = "the smoothed classifier, not of the model" if curves.smoothed else "the model"
    return f"{curves.certificate} bounds the error of {whose}"


def scores_text(model: Model) -> str:
    scores = {
        "validation accuracy": model.validation_accuracy, "under attack": model.robust_accuracy,
        "test accuracy": model.test_accuracy, "trigger success": model.trigger_success,
    }  # fmt: skip
    return ", ".join(f"{name} {score:.2%}" for name, score in scores.items() if math.isfinite(score))


def findings_of(record: Record) -> list[str]:
    return list(getattr(record, "findings", {}).values())


def report_findings(record: Record) -> None:
    for text in findings_of(record):
        log.warning("%s", text)


def report_sweep(sweep: Sweep) -> None:
    labels = "labelled by the model" if sweep.predicted_labels else f"clean accuracy {1 - sweep.clean_error:.2%}"
    line, cells = f"{len(sweep.sample)} samples, {labels}", sweep.status.size
    if isinstance(sweep, AttackResult):
        line += f"; {sweep.passes / cells:.1f} passes and {sweep.queries / cells:.1f} queries for each (sample, d)"
    elif getattr(sweep, "smoothed", 0):
        line += "; the radii hold for the smoothed classifier, not for the model"
    log.info("%s", line)
    columns = tables.readable(sweep)
    if len(columns["dim"]) <= 32:
        log.info("%s", aligned(columns))
    if isinstance(sweep, AttackResult) and sweep.audit is not None:
        log.info("%s", audit_text(sweep))
    report_findings(sweep)


def audit_text(attack: AttackResult) -> str:
    missed, audited = audit_counts(attack)
    if not audited:
        return "too few samples to estimate how many examples were missed"
    most = float(wilson_interval(np.array(missed / audited), audited)[1])
    change = "a smaller budget" if not isinstance(attack, Distances) else "a distance 5% smaller"
    return (
        f"estimated share of examples missed: {missed / audited:.0%}, and at most {most:.0%} "
        f"(more restarts reached {change} in {missed} of {audited} audited results)"
    )


def report_curves(curves: Curves) -> None:
    about = certificate_text(curves) if curves.method == NO_ATTACK else exponent_text(curves)
    log.info("%d samples, clean error %.2f%%; %s", curves.samples, 100 * curves.clean_error, about)
    if curves.certificate and curves.method != NO_ATTACK:
        log.info("%s", certificate_text(curves))
    if math.isfinite(curves.spread_raw):
        before, after = 100 * curves.spread_raw, 100 * curves.spread_rescaled
        log.info("the curves lie %.1f points apart, and %.1f after rescaling", before, after)
    report_findings(curves)


def report_choice(choice: Choice) -> None:
    log.info("%s\n%s", scored_text(choice), aligned(choice_table(choice)))
    report_findings(choice)
