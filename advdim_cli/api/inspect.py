import io

from advdim_cli.analysis.text import FORMATS
from advdim_cli.numerics.arrays import File
from advdim_cli.registry import one_of
from advdim_cli.store.reading import record_of
from advdim_cli.store.schema import Record


def inspect(result: Record | File, format: str = "table") -> str:
    """Any result as a table to read, as JSON, or as tidy CSV."""
    FORMATS[one_of(format, FORMATS, "format")](record_of(result, Record), text := io.StringIO())
    return text.getvalue()
