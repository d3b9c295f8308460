"""Writes man/ and docs/file-format.md from the commands and the records. A test keeps them current."""

import inspect
from pathlib import Path

import click

from advdim_cli import __version__
from advdim_cli.commands.main import cli
from advdim_cli.store.records import KINDS, RECORDS
from advdim_cli.store.schema import FORMAT, FORMAT_VERSION, Record

EXIT_STATUS = [
    ("0", "Done, or the output already held this result, or the reader closed the pipe."),
    ("1", "A check or the run failed."),
    ("2", "Bad usage or input."),
    ("130, 143", "Stopped by Ctrl-C or SIGTERM."),
]
ENVIRONMENT = [("ADVDIM_DATA", "The default for --data-root."), ("NO_COLOR", "Draw progress bars without colour.")]
FORMAT_NOTES = [
    "Every advdim file is HDF5. Each axis of each dataset has a dimension scale, so the files open by named axes in "
    "xarray. An axis marked ? is present only with independent subspaces (dim) or fixed budgets (eps), and *shape "
    "stands for the axes of one input. Coordinates are flattened in the model's order: channel, row, column.",
    "Readers refuse another format version, links, external or virtual storage, shapes that the file does not fill, "
    "and trailing bytes. Datasets carry Fletcher-32 checksums. No file names code to import.",
]
ROOT_ATTRIBUTES = [
    ("format", "attribute", f'"{FORMAT}"'),
    ("format_version", "attribute", str(FORMAT_VERSION)),
    ("kind", "attribute", ", ".join(KINDS)),
    ("text_checksum", "attribute", "CRC-32 of the recipe and findings attributes"),
]


def roff(text):
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("~", r"\(ti")
    return "\n".join(rf"\&{line}" if line.startswith(".") else line for line in text.splitlines())


def verbatim(text):
    return f".EX\n{roff(text)}\n.EE"


def paragraphs(text):
    """Click's mark for a paragraph that must not be reflowed is honoured."""
    parts = [
        verbatim(part[2:]) if part.startswith("\b") else roff(part) for part in inspect.cleandoc(text).split("\n\n")
    ]
    return "\n.PP\n".join(parts)


def terms(pairs):
    return "\n".join(f".TP\n\\fB{roff(term)}\\fR\n{roff(meaning)}" for term, meaning in pairs)


def page(name, section, summary, sections):
    head = f'.TH {name.upper()} {section} "" "advdim {__version__}" "advdim manual"\n'
    sections = {"NAME": roff(f"{name} - {summary}"), **sections}
    return head + "".join(f".SH {title}\n{body}\n" for title, body in sections.items() if body)


def command_page(command, path):
    context = click.Context(command, info_name=path, **cli.context_settings)
    options = filter(
        None, (each.get_help_record(context) for each in command.get_params(context) if isinstance(each, click.Option))
    )
    children = getattr(command, "commands", {})
    sections = {
        "SYNOPSIS": f"\\fB{roff(path)}\\fR {roff(' '.join(command.collect_usage_pieces(context)))}",
        "DESCRIPTION": paragraphs(command.help),
        "COMMANDS": terms((f"advdim-{name}(1)", child.get_short_help_str(200)) for name, child in children.items()),
        "OPTIONS": terms(options),
        "EXAMPLES": verbatim(command.examples),
        "EXIT STATUS": terms(EXIT_STATUS),
        "ENVIRONMENT": terms(ENVIRONMENT) if children else "",
        "SEE ALSO": roff("advdim-files(5)" if children else "advdim(1), advdim-files(5)"),
    }
    return page(path.replace(" ", "-"), 1, command.get_short_help_str(200).rstrip("."), sections)


def entries(record):
    """Name, form and meaning of each attribute and dataset."""
    for name, slot in record.slots().items():
        if record is not Record and name in Record.slots():
            continue
        flags = ", ".join(f"{code} {flag}" for code, flag in enumerate(slot.flags))
        doc = f"{slot.doc}: {flags}" if flags else slot.doc
        if slot.axes:
            yield f"/{name}", f"{slot.type.__name__} [{', '.join(slot.axes)}]", doc
        elif slot.place == "group":
            yield f"/{name}", "group", doc
        else:
            yield name, "JSON attribute" if slot.place == "json" else "attribute", doc


def format_sections():
    yield "every kind", "These attributes are on the root of every file.", [*ROOT_ATTRIBUTES, *entries(Record)]
    for kind in KINDS:
        records = [each for each in RECORDS if each.kind == kind]
        rows = dict.fromkeys(entry for each in records for entry in entries(each))
        about = " Or: ".join(each.__doc__ for each in records)
        yield kind, about, sorted(rows, key=lambda entry: not entry[0].startswith("/"))


def format_page():
    sections = {"DESCRIPTION": paragraphs("\n\n".join(FORMAT_NOTES))}
    for title, about, rows in format_sections():
        sections[title.upper()] = f"{roff(about)}\n{terms((name, f'{form}: {doc}') for name, form, doc in rows)}"
    return page("advdim-files", 5, "the HDF5 files of advdim", sections | {"SEE ALSO": "advdim(1)"})


def format_markdown():
    parts = [
        "# File format",
        "<!-- Written by scripts/make_manual.py. -->",
        *(note.replace("*", r"\*") for note in FORMAT_NOTES),
    ]
    for title, about, rows in format_sections():
        table = "\n".join(f"| `{name}` | {form} | {doc} |" for name, form, doc in rows)
        parts += [f"## {title}", about, f"| name | form | meaning |\n| --- | --- | --- |\n{table}"]
    return "\n\n".join(parts) + "\n"


def pages():
    return {
        "man/advdim.1": command_page(cli, "advdim"),
        **{f"man/advdim-{name}.1": command_page(command, f"advdim {name}") for name, command in cli.commands.items()},
        "man/advdim-files.5": format_page(),
        "docs/file-format.md": format_markdown(),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        path = Path(__file__).parents[1] / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
