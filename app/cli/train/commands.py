"""`rapport train METHOD`. Each command opens the store directly, so it needs no running server."""

import typer

from app.cli.train import retrieval, rl, sft
from app.library_defaults import set_library_defaults

train_cli = typer.Typer(description="Train a version on your own data.", no_args_is_help=True)

train_cli.callback()(set_library_defaults)
train_cli.command("mle", rich_help_panel="Your own bot")(sft.train_sft)
train_cli.command("retrieval", rich_help_panel="Your own bot")(retrieval.train_retrieval)
rl.register_commands(train_cli)
