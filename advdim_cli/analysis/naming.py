"""Names that tell several results apart, and certificates joined to their attacks."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from advdim_cli.analysis.combine import combine, mismatch
from advdim_cli.analysis.curves import make_curves
from advdim_cli.analysis.text import findings_of
from advdim_cli.errors import InputError
from advdim_cli.store.records import AttackResult, Certificate, Curves, Sweep
from advdim_cli.store.schema import Record


class Entry(NamedTuple):
    """An attack with any certificate of the same model, samples and subspaces; or any other result alone."""

    name: str
    record: Record
    certificate: Certificate | None = None

    def curves(self, budgets: np.ndarray | None = None) -> Curves:
        if isinstance(self.record, Curves):
            return self.record
        assert isinstance(self.record, Sweep)
        return make_curves(*self.sweeps(), budgets)

    def findings(self) -> list[str]:
        records = self.sweeps() if isinstance(self.record, Sweep) else (self.record,)
        return list(dict.fromkeys(text for record in records if record for text in findings_of(record)))

    def sweeps(self) -> tuple[AttackResult | None, Certificate | None]:
        parts = [(self.name, each) for each in (self.record, self.certificate) if isinstance(each, Sweep)]
        return combine(parts, worst_case=True, allow_missing=True)


def entries(files: Sequence[tuple[str, Record]], names: Sequence[str] = (), join: bool = True) -> list[Entry]:
    """`names` has one for each file, or for each that is left once the certificates have joined their attacks."""
    certificates = [
        (place, (name, record)) for place, (name, record) in enumerate(files) if isinstance(record, Certificate)
    ]
    found: dict[int, Entry] = {}
    used: set[int] = set()
    for place, (name, record) in enumerate(files):
        fitting = {
            at: each
            for at, each in certificates
            if join and isinstance(record, AttackResult) and not mismatch((name, record), each)
        }
        found[place] = Entry(name, record, combine(list(fitting.values()), True, True)[1] if fitting else None)
        used |= fitting.keys()
    kept = {place: entry for place, entry in found.items() if place not in used}
    names = [names] if isinstance(names, str) else names
    if names and len(names) not in (len(files), len(kept)):
        raise InputError(f"there are {len(files)} files, so give `name` {len(files)} times or not at all")
    chosen = (
        [names[place] for place in kept] if len(names) == len(files) else names or _default_names(list(kept.values()))
    )
    return [entry._replace(name=name) for entry, name in zip(kept.values(), chosen, strict=True)]


def _default_names(found: list[Entry]) -> list[str]:
    """The models' if those differ, and otherwise the files'."""
    models = [getattr(entry.record, "model_name", "") for entry in found]
    if all(models) and len(set(models)) == len(models):
        return models
    stems = [Path(entry.name).stem for entry in found]
    return stems if len(set(stems)) == len(stems) else [entry.name for entry in found]
