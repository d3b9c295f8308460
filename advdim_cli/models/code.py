"""Networks that the user's own Python builds."""

import ast
import importlib
import importlib.util
import inspect
import sys
import sysconfig
from annotationlib import Format
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from torch import nn

from advdim_cli.errors import InputError, blame
from advdim_cli.models.estimators import is_estimator
from advdim_cli.store.fingerprint import digest


def build_from_code(source: str, expression: str, saved: Mapping[str, Any]) -> Any:
    """`expression` is a name, or a call with literal arguments. `saved` are those that a checkpoint holds."""
    with blame(f"the arguments in {expression} must be literals, such as 32 or 'relu'"):
        call = ast.parse(expression if "(" in expression else f"{expression}()", mode="eval").body
        assert isinstance(call, ast.Call)
        arguments = [ast.literal_eval(each) for each in call.args]
        keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    with blame(f"cannot import {source}"):
        module = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    with blame(f"{source}:{expression} did not build a network"):
        built: Any = reduce(getattr, expression.partition("(")[0].split("."), module)
        if not isinstance(built, nn.Module) and callable(built):
            # As text, annotations may name what the user imports only for type checking.
            offered = inspect.signature(built, annotation_format=Format.STRING).parameters if saved else {}
            parameters = list(offered.values())[len(arguments) :]
            takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters) and not arguments
            names = {each.name for each in parameters}
            built = built(
                *arguments, **{key: value for key, value in saved.items() if takes_any or key in names} | keywords
            )
    if not callable(built) and not is_estimator(built):
        raise InputError(f"{source}:{expression} must return a torch.nn.Module, not a {type(built).__name__}")
    return built


def _import_module(name: str) -> Any:
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def module_name(path: Path) -> str:
    return f"advdim_user_{path.stem}"


def _import_file(path: Path) -> Any:
    sys.path.insert(0, str(path.resolve().parent))
    spec = importlib.util.spec_from_file_location(module_name(path), path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def source_hash(network: nn.Module, imported: set[str]) -> str:
    """Of the user's Python files behind a network, without comments. They decide what no probe can show of it.

    Those are the files that define its layers, and any others among the `imported` modules that were not installed.
    """
    library = Path(sysconfig.get_path("stdlib"))
    defining = {type(layer).__module__ for layer in network.modules()}
    sources = []
    for name in defining | imported:
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        installed = file.is_relative_to(library) or {"site-packages", "dist-packages"} & set(file.parts)
        known = name.partition(".")[0] in ("torch", "torchvision", "timm", "transformers", "onnx2torch", "advdim_cli")
        if file.suffix == ".py" and file.is_file() and not known and (name in defining or not installed):
            sources.append(ast.dump(ast.parse(file.read_bytes())))
    return digest(sorted(sources))
