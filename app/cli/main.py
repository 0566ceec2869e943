"""The `rapport` command. Heavy libraries are imported lazily, so that `--help` is quick."""

from collections.abc import Callable

import typer

from app.cli import (
    chat,
    demo,
    evaluate,
    exporting,
    importing,
    learning,
    processes,
    raters,
    sample,
    storage,
)
from app.cli.knowledge import knowledge_cli
from app.cli.train.commands import train_cli

cli = typer.Typer(
    description="A self-hosted chatbot that gets better from its users' ratings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they can show local variables, which hold users' text
)

_COMMANDS_BY_PANEL: dict[str, dict[str, Callable[..., None]]] = {
    "Run": {
        "serve": processes.start_server,
        "worker": processes.start_worker,
        "chat": chat.start_chat,
        "demo": demo.start_demo,
    },
    "Learning": {
        "status": learning.print_status,
        "versions": learning.list_versions,
        "promote": learning.promote_version,
        "rollback": learning.roll_back_version,
        "round": learning.run_round,
        "pause": learning.pause_training,
        "resume": learning.resume_training,
        "eval": evaluate.evaluate_versions,
        "sample": sample.print_samples,
    },
    "Raters": {
        "raters": raters.list_raters,
        "block": raters.block_user,
        "unblock": raters.unblock_user,
        "trust": raters.trust_user,
        "corrections": raters.list_corrections,
        "approve": raters.approve_correction,
        "refuse": raters.refuse_correction,
        "erase": raters.erase_user,
    },
    "Data": {
        "import": importing.run_import,
        "export": exporting.run_export,
        "backup": storage.back_up_store,
        "restore": storage.restore_store,
        "migrate": storage.migrate_database,
    },
}
for panel, commands in _COMMANDS_BY_PANEL.items():
    for name, command in commands.items():
        cli.command(name, rich_help_panel=panel)(command)
cli.add_typer(knowledge_cli, name="knowledge", rich_help_panel="Data")
cli.add_typer(train_cli, name="train", rich_help_panel="Learning")
