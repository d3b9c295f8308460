from typing import Unpack

from advdim_cli.data.options import Data, Labels
from advdim_cli.errors import InputError
from advdim_cli.evaluators.verification import Verdict, verify_examples
from advdim_cli.jobs.job import as_a_guest, checked
from advdim_cli.models.options import ModelSource, PairingOptions
from advdim_cli.models.pairing import pair
from advdim_cli.numerics.arrays import File
from advdim_cli.store.reading import attack_of
from advdim_cli.store.records import Sweep


def verify(
    result: Sweep | File,
    model: ModelSource,
    data: Data,
    labels: Labels = None,
    **options: Unpack[PairingOptions],
) -> Verdict:
    """Check an attack's stored examples against the plain model. The verdict is true if they all pass."""
    options, attack = checked(options, PairingOptions), attack_of(result)
    if attack.examples is None:
        raise InputError("this attack holds no examples; run it again with `save_examples`")
    if attack.predicted_labels and labels is None:
        labels = "predicted"
    if "levels" in attack.limits:
        options = {"levels": attack.limits["levels"], **options}
    with as_a_guest(options.get("quiet", False)):
        return verify_examples(attack, pair(model, data, labels, options))
