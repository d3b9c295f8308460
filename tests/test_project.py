"""The layout, the manual and the examples."""

import ast
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from advdim_cli.commands.main import cli as advdim
from advdim_cli.data.layouts import MOVES
from advdim_cli.models.architectures import ARCHITECTURES
from helpers import ROOT, load, shell

EXAMPLES = ROOT / "examples"


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_imports_point_down_the_architecture_page_and_the_lower_layers_need_no_torch():
    layers = re.findall(r"^  (\w+)/", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(layers) == {file.parent.name for file in ROOT.glob("advdim_cli/*/*.py")}
    for depth, layer in enumerate(layers):
        for file in ROOT.glob(f"advdim_cli/{layer}/*.py"):
            for top, second in ((*name.split("."), "")[:2] for name in imports(file)):
                assert top != "advdim_cli" or second not in layers[:depth], file
                assert top != "torch" or depth < layers.index("figures"), file


def test_verify_shares_no_code_with_the_search():
    for module in ("evaluators/verification.py", "models/pairing.py", "subspaces/bases.py"):
        assert not [
            name for name in imports(ROOT / "advdim_cli" / module) if re.search("attacks|geometry|classifier", name)
        ]


@pytest.mark.parametrize(
    ("command", "option", "table"),
    [
        ("train", "arch", ARCHITECTURES),
        ("train", "layout", MOVES),
    ],
)
def test_options_offer_what_the_tables_hold(command, option, table):
    """The options spell the names out, so that --help need not import the tables."""
    assert next(list(each.type.choices) for each in advdim.commands[command].params if each.name == option) == list(
        table
    )


def test_the_manual_is_current():
    pages = runpy.run_path(str(ROOT / "scripts/make_manual.py"))["pages"]()
    files = [*ROOT.glob("man/*"), ROOT / "docs/file-format.md"]
    assert {file.relative_to(ROOT).as_posix(): file.read_text(encoding="utf-8") for file in files} == pages, (
        "run scripts/make_manual.py"
    )


def example(script):
    finished = shell(script)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_pipeline_example(cli):
    example(f"SAMPLES=20 ARCH=mlp {EXAMPLES}/pipeline.sh")
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    assert load("model.h5").test_accuracy > 0.9


def test_checkpoint_example(cli):
    assert "misclassification     ok" in example(f"{EXAMPLES}/checkpoint.sh")


def test_sensors_example(cli):
    example(f"{EXAMPLES}/sensors.sh")
    curves = load("vibration-curves.h5")
    assert list(curves.dim) == [6 * 16] and curves.clean_error < 0.05
    assert curves.success[0, 0] < 0.5 < curves.success[0, -1]


@pytest.mark.skipif(not shutil.which("parallel"), reason="needs GNU parallel")
def test_parallel_example(cli):
    example(f"{EXAMPLES}/parallel.sh")
    assert load("curves.h5").samples == 100


def test_attackers_example(cli, mlp):
    shutil.copy(mlp, "model.h5")
    example(f"SAMPLES=60 {EXAMPLES}/attackers.sh model.h5")
    worst = load("worst-case.h5")
    assert worst.method == "fgsm+min-norm+square"
    assert (worst.success >= load("fgsm.h5").fooled.mean(axis=0)).all()
    assert 1 <= np.median(load("fewest.h5").distance[:, -1]) < 50


def test_defences_example(cli):
    example(f"SAMPLES=12 ARCH=mlp EPOCHS=4 {EXAMPLES}/defences.sh")
    bracket = load("bracket.h5")
    assert (bracket.success <= bracket.certified_max).all() and bracket.certified_max.min() < 0.5
    assert np.median(load("smoothed.h5").radius) > 0.25


def test_backdoor_example(cli):
    example(f"SAMPLES=40 ARCH=mlp {EXAMPLES}/backdoor.sh")
    clean, poisoned = (np.isfinite(load(f"{name}.h5").distance[:, 0]).mean() for name in ("clean", "poisoned"))
    assert clean < 0.3 and poisoned > 0.9


def test_reproduction_example(cli):
    example(f"SIZE=quick ARCH=mlp {EXAMPLES}/reproduce.sh mnist")
    assert len(list(Path().glob("figure-*.png"))) == 5
    assert load("mnist-linf.h5").exponent == pytest.approx(1, abs=0.25)


def test_slurm_and_reading_examples(cli, mlp):
    task = f"SLURM_ARRAY_TASK_COUNT=2 {EXAMPLES}/slurm.sh -m {mlp} -d mnist-mini --samples 10 --dims full --norm 2"
    example(f"for id in 0 1; do SLURM_ARRAY_TASK_ID=$id {task}; done; advdim aggregate shard-*.h5 -o curves.h5")
    example(f"SLURM_ARRAY_TASK_ID=0 {task.replace('COUNT=2', 'COUNT=1')}")
    assert load("curves.h5").samples == 10 and list(load("shard-0.h5").shard) == [0, 2]
    assert "d = 784: the median distance is" in example(f"python {EXAMPLES}/read_results.py shard-0.h5 curves.h5")


def test_table_example(cli):
    assert "values                ok" in example(f"{EXAMPLES}/table.sh")
    answer = load("answer.h5")
    assert list(answer.eps) == [0.05] and 0 < answer.success.item() == answer.certified_max.item() < 0.1
    page = Path("report.html").read_text(encoding="utf-8")
    assert f"by 5% each flips {answer.success.item():.1%} of decisions" in page and "The dangerous dimensions" in page


def test_three_models_example(cli):
    example(f"EPOCHS=2 SAMPLES=40 {EXAMPLES}/three_models.sh")
    assert Path("models.png").read_bytes().startswith(b"\x89PNG")
    assert Path("models.tex").read_text(encoding="utf-8").count("Adversarial training & ") == 2
