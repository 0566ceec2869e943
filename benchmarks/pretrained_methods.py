"""One offline method on the pretrained model, RAPPORT_MODEL. It prints one line of JSON.

    python -m benchmarks.pretrained_methods METHOD DIALOGUES.jsonl.gz [options of `rapport train`]

A line of DIALOGUES has `messages`, in which the user speaks first. Only first exchanges are used.
"""

import gzip
import json
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import typer

from benchmarks.offline.commands import FORWARD_UNKNOWN_OPTIONS, TrainingStore, print_result

cli = typer.Typer(add_completion=False)


@cli.command(context_settings=FORWARD_UNKNOWN_OPTIONS)
def main(context: typer.Context, method: str, dialogues: Path, dialogue_count: int = 160) -> None:
    with gzip.open(dialogues, "rt", encoding="utf-8") as file:
        lines = Random(0).sample(list(file), dialogue_count)
    exchanges = [{"messages": json.loads(line)["messages"][:2]} for line in lines]
    with TemporaryDirectory() as directory:
        store = TrainingStore(Path(directory, "store"), Path(directory, "exchanges.jsonl"))
        store.data_path.write_text("\n".join(map(json.dumps, exchanges)))
        result = store.run_train_command(method, *context.args)
        print_result(result | store.read_latest_summary())


if __name__ == "__main__":
    cli()
