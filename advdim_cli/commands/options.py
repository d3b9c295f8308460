"""Options that several commands share, and the class that gives every command the common behaviour."""

import inspect
import logging
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import click

from advdim_cli import __version__
from advdim_cli.commands import parsing
from advdim_cli.registry import EFFORTS
from advdim_cli.reporting import log

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE = click.Path(allow_dash=True, readable=False)
"""Checked where it is read, with a better message; the type is here for shell completion."""


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _set_level(level: int) -> Callable[[click.Context, click.Parameter, bool], None]:
    return lambda context, parameter, given: log.setLevel(level) if given else None


common = together(
    click.option("-q", "--quiet", is_flag=True, expose_value=False, callback=_set_level(logging.WARNING),
                 help="Print only warnings and errors."),
    click.option("-v", "--verbose", is_flag=True, expose_value=False, callback=_set_level(logging.DEBUG),
                 help="Print details, and a traceback with an error."),
    click.version_option(__version__, prog_name="advdim", message="%(prog)s %(version)s"),
)  # fmt: skip


class Command(click.Command):
    """A command with examples, which --help and the man page both print as they are written."""

    def __init__(self, *args: Any, examples: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = inspect.cleandoc(examples)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write(textwrap.indent(self.examples, "  ") + "\n")


def command(
    name: str, examples: str, *options: Decorator, choices: Mapping[str, Any] | None = None
) -> Callable[[Callable[..., Any]], Command]:
    """`choices` are listed where the function's docstring says CHOICES."""

    def make(function: Callable[..., Any]) -> Command:
        text = inspect.cleandoc(function.__doc__ or "").replace("CHOICES", listing(choices) if choices else "")
        return click.command(name, cls=Command, examples=examples, help=text)(together(*options, common)(function))

    return make


def output(
    description: str = "Where to write the HDF5 file.  [default: standard output]", default: str | None = "-"
) -> Decorator:
    return together(
        click.option("-o", "--output", type=FILE, metavar="FILE", default=default, help=description),
        click.option("--force", is_flag=True, help="Let -o replace an input, or an HDF5 file of another kind."),
        click.option("--no-cache", is_flag=True, help="Do the work even if -o already holds this result."),
    )


def parsed(name: str, parse: Callable[[str, str], Any], metavar: str, help: str, **details: Any) -> Decorator:
    def callback(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
        return None if text is None else parse(text, str(parameter.name))

    return click.option(name, callback=callback, metavar=metavar, help=help, **details)


def listing(choices: Mapping[str, Any]) -> str:
    """A paragraph of a command's help, from a registry."""
    width = max(map(len, choices)) + 2
    lines = (f"{name:{width}}{about if isinstance(about, str) else about[1]}" for name, about in choices.items())
    return "\b\n" + "\n".join(lines)


class _Whole(click.IntRange):
    name = "whole number"


class _WithoutRange(click.Option):
    """Leaves limits that nobody meets out of the help."""

    def get_help_extra(self, ctx: click.Context) -> Any:
        return {key: value for key, value in super().get_help_extra(ctx).items() if key != "range"}


def count(*names: str, least: int = 1, most: int = 2**31, **details: Any) -> Decorator:
    return click.option(*names, cls=_WithoutRange, type=_Whole(least, most), metavar="N", **details)


seed = count("--seed", least=0, most=2**63 - 1, default=0, show_default=True, help="Seed of all random draws.")
device = click.option(
    "--device", default="auto", metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.  [default: auto]"
)


def norm(forms: str = "inf, any number from 1, or 0 to count coordinates", required: bool = True) -> Decorator:
    return parsed("--norm", parsing.norm, "P", f"The budget's norm: {forms}.", required=required)


def eps(meaning: str, default: str = "", required: bool = False) -> Decorator:
    return parsed(
        "--eps", parsing.budgets, "EPS", f"{meaning}: {parsing.EPS_FORMS}.  {default}".strip(), required=required
    )


def dims(meaning: str, default: str = "", required: bool = False) -> Decorator:
    return parsed(
        "--dims", parsing.words, "DIMS", f"{meaning}: {parsing.DIMS_FORMS}.  {default}".strip(), required=required
    )


subspaces = together(
    click.option("-s", "--subspaces", type=FILE, metavar="FILE", help="A file from 'advdim sample-subspaces'."),
    dims("In place of -s, random coordinates"),
)


def selection(default: str = "[default: every sample]") -> Decorator:
    return together(
        count("--samples", help=f"Take a random subset of this size.  {default}"),
        parsed("--index", parsing.span, "A:B", "Take samples A to B-1."),
        click.option("--ignore-accuracy", is_flag=True, help="Go on even if clean accuracy is no better than chance."),
    )


shard = parsed("--shard", parsing.shard, "I/N", "Take part I of N, counted from 0.")


names = click.option(
    "--name",
    multiple=True,
    metavar="TEXT",
    help="Once for each file, in order.  [default: the models' names, or the files']",
)


def effort(meaning: str) -> Decorator:
    choice = click.Choice(EFFORTS)
    return click.option("--effort", type=choice, default="standard", show_default=True, help=meaning)


def data(required: bool = True) -> Decorator:
    return together(
        click.option("-d", "--data", type=FILE, metavar="DATA", required=required,
                     help="mnist-mini, mnist, fashion-mnist, cifar10, imagenet, an image folder, a table (.csv, .tsv, "
                     ".parquet, .xlsx), an .npz or HDF5 file with arrays x and y, or a .npy array."),
        click.option("--label-column", metavar="NAME", help="A table's labels.  [default: label, class, target or y]"),
        parsed("--drop-columns", parsing.words, "NAMES", "A table's columns that are no features, such as an id."),
        click.option("--data-root", type=FILE, metavar="DIR",
                     help="Where named data sets are kept.  [default: $ADVDIM_DATA or ~/.cache/advdim/data]"),
        click.option("--layout", type=click.Choice(["keep", "hwc-to-chw", "chw-to-hwc"]),
                     help="How to reorder the data's axes, where that is ambiguous."),
        count("--resize", most=8192, help="Resize image files' shorter side to N, and crop the centre."),
        count("--crop", most=8192, help="Crop image files' centre to NxN.  [default: --resize]"),
    )  # fmt: skip


bounds = together(
    parsed("--bounds", parsing.bounds, "BOX",
           "The range of the inputs: LOW,HIGH, none, or a table, .npz or .npy file with each feature's low, high, "
           "scale, "
           "relative, kind and group. Given this, uint8 arrays are not divided by 255.  [default: 0,1; none for a "
           "table]"),
    count("--levels", least=2, most=2**16,
          help="Allow only N evenly spaced values between the bounds: 256 for 8-bit images."),
)  # fmt: skip
batch_size = count("--batch-size", help="Inputs in one call of the model.  [default: from the model and the memory]")
model_and_data = together(
    click.option("-m", "--model", type=FILE, metavar="MODEL", required=True,
                 help="A file from 'advdim train'; file.py:callable or package.module:callable, with any literal "
                 "arguments in brackets; torchvision:NAME, timm:NAME or hf:NAME; an .onnx file; a pickled scikit-learn "
                 "estimator; or an --arch name of 'advdim train'."),
    click.option("--weights", type=FILE, metavar="FILE", help="A checkpoint to load: safetensors, or from torch.save."),
    click.option("--weights-key", metavar="KEY", help="Which entry or prefix to load, where a checkpoint has several."),
    parsed("--mean", parsing.statistic, "LIST",
           "Subtract this in the model: a value, one a channel or feature, or a file."),
    parsed("--std", parsing.statistic, "LIST", "Then divide by this."),
    click.option("--scores", metavar="KEY|INDEX",
                 help="Which of several outputs decides.  [default: logits, or the only one that classifies the data]"),
    click.option("--trust-pickle", is_flag=True,
                 help="Load pickled modules and estimators, TorchScript and .pt2 files, which can run code."),
    data(),
    click.option("--labels", type=click.Choice(["predicted"]),
                 help="Take the model's own decisions as the labels, so that success means a decision flipped."),
    click.option("--split", type=click.Choice(["test", "train"]), default="test", show_default=True,
                 help="Where the data has splits."),
    click.option("--classes", type=FILE, metavar="FILE",
                 help="For an image folder or text labels: the model's class names in order, one on each line."),
    bounds,
    batch_size,
)  # fmt: skip
