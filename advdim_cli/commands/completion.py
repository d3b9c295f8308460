import click

from advdim_cli.commands import options


@options.command(
    "completion",
    """
    eval "$(advdim completion bash)"
    advdim completion fish > ~/.config/fish/completions/advdim.fish
    """,
    click.argument("shell", type=click.Choice(["bash", "zsh", "fish"])),
)
def completion(shell: str) -> None:
    """Print a shell's completion script."""
    from click.shell_completion import shell_complete

    shell_complete(click.get_current_context().find_root().command, {}, "advdim", "_ADVDIM_COMPLETE", f"{shell}_source")
