"""What plot `kind` can name, and which files each takes."""

from collections.abc import Sequence

from advdim_cli.analysis.combine import combine, curves_alone, mismatch
from advdim_cli.analysis.curves import make_curves
from advdim_cli.errors import InputError
from advdim_cli.figures.choices import choice_panel
from advdim_cli.figures.comparisons import distances_panel, exponents_panel
from advdim_cli.figures.curves import curves_panel, rescalings_panel
from advdim_cli.figures.examples import examples_panel
from advdim_cli.figures.heatmap import heatmap_panel
from advdim_cli.figures.history import history_panel
from advdim_cli.figures.style import Panel
from advdim_cli.store.reading import attack_of
from advdim_cli.store.records import NO_ATTACK, AttackResult, Certificate, Choice, Curves, Model, Subspaces
from advdim_cli.store.schema import Record

Named = tuple[str, Record]
_ONE_FILE = {"curves": curves_panel, "rescalings": rescalings_panel, "heatmap": heatmap_panel}
_ALL_FILES = {"distances": distances_panel, "exponents": exponents_panel}


def make_panels(files: Sequence[Named], kind: str | None, sample: int | None) -> list[Panel]:
    if kind in _ALL_FILES:
        return [_ALL_FILES[kind]([(name, _curves(name, record, kind)) for name, record in files])]
    if kind in (None, "curves"):
        files = _bracketed(files)
    return [_panel(name, record, kind, sample) for name, record in files]


def _panel(name: str, record: Record, kind: str | None, sample: int | None) -> Panel:
    kind = kind or ("history" if isinstance(record, Model) else "choice" if isinstance(record, Subspaces) else "curves")
    if kind in _ONE_FILE:
        return _ONE_FILE[kind](_curves(name, record, kind))
    if kind == "examples" and isinstance(record, AttackResult | Certificate):
        return examples_panel(attack_of(record), sample)
    if kind == "history" and isinstance(record, Model):
        return history_panel(record)
    if kind == "choice" and isinstance(record, Choice):
        return choice_panel(record)
    needed = {"history": "a model", "choice": "a file from find-subspaces"}.get(kind, "an attack with examples")
    raise InputError(f"{name} is of the kind {record.kind}, but `kind={kind}` needs {needed}")


def _curves(name: str, record: Record, kind: str) -> Curves:
    curves = curves_alone(name, record) if isinstance(record, AttackResult | Certificate) else record
    if not isinstance(curves, Curves):
        raise InputError(f"{name} is of the kind {record.kind}, but `kind={kind}` needs curves or an attack")
    if curves.method == NO_ATTACK and kind != "curves":
        raise InputError(f"{name} holds only a certificate, but `kind={kind}` needs an attack")
    return curves


def _bracketed(files: Sequence[Named]) -> list[Named]:
    """A certificate joins the band of each attack on the same model, samples and subspaces."""
    certificates = [(name, record) for name, record in files if isinstance(record, Certificate)]
    joined: list[Named] = []
    used = set()
    for name, record in files:
        if isinstance(record, AttackResult) and (
            fitting := [each for each in certificates if not mismatch((name, record), each)]
        ):
            used |= {each[0] for each in fitting}
            joined.append(
                (name, make_curves(*combine([(name, record), *fitting], worst_case=True, allow_missing=True)))
            )
        else:
            joined.append((name, record))
    return [(name, record) for name, record in joined if name not in used]
