"""Import and export: their speed and memory, and what a round learns from imported rows alone.

python -m benchmarks.data_io speed [--rows N]
python -m benchmarks.data_io exports [--rows N] [--formats chatgpt.zip,rows.parquet]
python -m benchmarks.data_io learning dialogues.jsonl.gz [--demonstrations]
"""

import csv
import gzip
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from multiprocessing import Process
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

import typer
lazy from openpyxl import Workbook

from benchmarks.preferences import PREFERENCES
from benchmarks.simulated_users import LABEL_NOISE, SimulatedUsers, read_scripts
from tests.support.export_files import EXPORT_NAMES, Exchange, write_export
from tests.support.scratch_service import SMALL_MODEL, build_environment, start_scratch_service

cli = typer.Typer(add_completion=False)

_COLUMNS = ("prompt", "response", "stars")
_LOGGED_REPLY_COUNT = 256
_EVAL_REPLY_COUNT = 96


def generate_rows(row_count: int) -> Iterator[tuple[str, str, int]]:
    """Yield `row_count` rows of a 20-word prompt, an 80-word reply and 1 to 5 stars."""
    rng = Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 8))) for _ in range(5000)]
    for _ in range(row_count):
        prompt, reply = (" ".join(rng.choices(words, k=length)) for length in (20, 80))
        yield prompt, f'{reply}, "and so on".', rng.randint(1, 5)


def _write_dataset(path: Path, row_count: int) -> None:
    if path.suffix == ".xlsx":
        sheet = (workbook := Workbook(write_only=True)).create_sheet()
        for row in (_COLUMNS, *generate_rows(row_count)):
            sheet.append(row)
        workbook.save(path)
        return
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerow(_COLUMNS)
            csv.writer(file).writerows(generate_rows(row_count))
            return
        for prompt, reply, stars in generate_rows(row_count):
            turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
            print(json.dumps({"messages": turns, "label": stars > 3}), file=file)


def _measure_command(data_directory: Path, *arguments: str | Path) -> str:
    """Run `rapport` with `arguments` on `data_directory`. Return its duration and peak RSS."""
    command = [sys.executable, "-m", "app.cli", *map(str, arguments)]
    variables = build_environment({"data_dir": data_directory})
    start_time = time.monotonic()
    process = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"rapport {arguments[0]} failed")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    duration = time.monotonic() - start_time
    return f"{duration:.1f} s ({cpu_seconds:.1f} s of CPU), {usage.ru_maxrss >> 10} MB"


@cli.command("speed")
def measure_speed(rows: int = 100_000, formats: str = "csv,jsonl.gz,xlsx") -> None:
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for file_format in formats.split(","):
            file = directory / f"rows.{file_format}"
            data_directory = directory / file_format
            # In a subprocess, since a child's peak RSS starts at its parent's.
            writer = Process(target=_write_dataset, args=(file, rows))
            writer.start()
            writer.join()
            print(f"import {file_format}: {_measure_command(data_directory, 'import', file)}")
        print(f"import it again: {_measure_command(data_directory, 'import', file)}")
        for file_format in ("jsonl", "csv", "trl"):
            cost = _measure_command(
                data_directory, "export", directory / f"out.{file_format}", "--format", file_format
            )
            print(f"export {file_format}: {cost}")
        cost = _measure_command(directory / "copy", "import", directory / "out.jsonl")
        print(f"import the export: {cost}")


def _write_export(path: Path, row_count: int) -> None:
    rows = generate_rows(row_count)
    write_export(
        path, (Exchange(prompt, reply, 1 if stars > 3 else -1) for prompt, reply, stars in rows)
    )


@cli.command("exports")
def measure_exports(rows: int = 100_000, formats: str = ",".join(EXPORT_NAMES)) -> None:
    """Import other products' exports, in which a row is one exchange with a thumb."""
    for name in formats.split(","):
        with TemporaryDirectory() as directory:
            file = Path(directory, name)
            writer = Process(target=_write_export, args=(file, rows))
            writer.start()
            writer.join()
            print(
                f"{name}: {_measure_command(Path(directory, 'data'), 'import', file)}", flush=True
            )


@cli.command("learning")
def measure_learning(
    dialogues: Path,
    preference: str = "asks back",
    demonstrations: bool = False,
    model: str = SMALL_MODEL,
) -> None:
    """Chat with `learn: false`, so that the round sees the replies only through the import."""
    rng = Random(0)
    is_liked = PREFERENCES[preference]
    with start_scratch_service(model, round_interval_seconds=0) as service:
        users = SimulatedUsers(service, read_scripts(dialogues, rng), rng)
        exchanges = [
            reply.exchange
            for reply in users.run_conversations(["a"] * _LOGGED_REPLY_COUNT, 1, learn=False)
        ]
        print(f"before: {fmean(map(is_liked, exchanges)):.0%} of {len(exchanges)}")
        rows: list[tuple[object, ...]] = [("prompt", "response", "thumb")]
        for exchange in exchanges:
            if exchange.reply:
                is_thumbs_up = is_liked(exchange) != (rng.random() < LABEL_NOISE)
                rows.append((exchange.prompt, exchange.reply, is_thumbs_up))
        with (file := service.data_directory / "log.csv").open(
            "w", encoding="utf-8", newline=""
        ) as output_file:
            csv.writer(output_file).writerows(
                [row[:2] for row in rows if row[2]] if demonstrations else rows
            )
        _measure_command(service.data_directory, "import", file)
        round_result = service.run_round()
        print(
            round_result["outcome"],
            round_result["reason"],
            *(check["detail"] for check in round_result["checks"]),
            sep="\n",
        )
        eval_replies = users.run_conversations(["a"] * _EVAL_REPLY_COUNT, 1, learn=False)
        approval = fmean(is_liked(reply.exchange) for reply in eval_replies)
        print(f"after: {approval:.0%} of {len(eval_replies)}")


if __name__ == "__main__":
    cli()
