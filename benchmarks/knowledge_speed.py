"""Measure the start time and the reply latency over HTTP, among 100,000 chunks.

    python -m benchmarks.knowledge_speed FILLER_DIRECTORY TASK_DIRECTORY...

Each TASK_DIRECTORY is one of `benchmarks.answers`, and supplies knowledge and questions. The
documents in FILLER_DIRECTORY are about something else. Only these real chunks are embedded. The
rest are numbered copies of the filler, whose stored vectors are the originals' plus noise, so the
vocabulary is smaller than that of 100,000 distinct chunks. The server has default settings.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import numpy as np
import typer

from app.knowledge.embeddings import pack_embeddings, unpack_embeddings
from app.knowledge.index import KnowledgeIndex
from app.knowledge.ingestion import add_documents
from app.settings import Settings
from app.store import knowledge
from app.store.database import Database
from app.store.knowledge import ItemRow
from app.store.knowledge_documents import NewDocument, NewItem
from benchmarks.answers import load_questions
from benchmarks.knowledge_base import open_knowledge_base, read_documents
from tests.support.scratch_service import Service, start_scratch_service

NOISE_NORM = 0.3
WARM_UP_COUNT = 5


def derive_copies(rows: Sequence[ItemRow], first: int, end: int) -> Iterator[NewDocument]:
    """Yield documents that are copies of the passages `rows`, as the chunks `first` to `end`."""
    rng = np.random.default_rng(0)
    originals = np.concatenate([unpack_embeddings(row) for row in rows])
    for number in range(first, end, len(rows)):
        noise = rng.normal(0, NOISE_NORM / np.sqrt(originals.shape[1]), originals.shape)
        vectors = originals + noise
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        items = [
            NewItem(
                "passage",
                row.text,
                f"copy{number} > {row.title}",
                encoder_name=row.encoder_name,
                embeddings=pack_embeddings(vector),
            )
            for row, vector in zip(rows, vectors, strict=True)
        ]
        yield NewDocument(f"copy{number}", "document", "Copy", items[: end - number])


def fill_knowledge_base(
    database: Database, settings: Settings, filler: Path, tasks: list[Path], chunk_count: int
) -> None:
    results = add_documents(database, settings, read_documents(database, [filler]))
    sources = [path for task in tasks for path in sorted(task.glob("knowledge/*"))]
    add_documents(database, settings, read_documents(database, sources))
    with database.read() as session:
        stored_count = knowledge.count_items(session)
        rows = [
            *knowledge.load_document_items(session, result.document.number) for result in results
        ]
    add_documents(database, settings, list(derive_copies(rows, stored_count, chunk_count)))
    print(f"{stored_count} chunks were embedded or stored already, of {chunk_count}", flush=True)


def measure_loading(database: Database, settings: Settings) -> None:
    with database.read() as session:
        unembedded = knowledge.list_unembedded_numbers(session, settings.reward_encoder)
    start_time = time.process_time()
    index = KnowledgeIndex(database, settings).refresh().search_index
    print(
        f"Loading {len(index)} chunks and the search models: "
        f"{time.process_time() - start_time:.1f} s of CPU time, {len(unembedded)} to embed",
        flush=True,
    )


def measure_replies(service: Service, questions: Sequence[str]) -> None:
    """Ask one question at a time. The CPU time is the API process's, on all of its threads."""
    timings = defaultdict(list)
    for number, question in enumerate(questions):
        start_cpu_time = sum(service.process.cpu_times()[:2])
        start_time = time.perf_counter()
        source = service.client.chat(question, user=f"user-{number}")["source"]
        elapsed = time.perf_counter() - start_time
        cpu_time = sum(service.process.cpu_times()[:2]) - start_cpu_time
        if number >= WARM_UP_COUNT:
            timings[source].append((1000 * elapsed, 1000 * cpu_time))
    print("\n| source | replies | median ms | p90 ms | mean CPU ms |\n" + "| --- " * 5 + "|")
    for source, rows in sorted(timings.items()):
        latencies, cpu_times = np.transpose(rows)
        median, p90 = np.percentile(latencies, [50, 90])
        print(f"| {source} | {len(rows)} | {median:.0f} | {p90:.0f} | {cpu_times.mean():.0f} |")
    print(f"\nResident memory of the API process: {service.process.memory_info().rss >> 20} MB")


def main(
    filler_directory: Path,
    task_directories: list[Path],
    chunk_count: int = 100_000,
    questions_per_task: int = 100,
    data_directory: Path | None = None,
) -> None:
    """A `data_directory` keeps the knowledge base for the next run."""
    questions = [
        question.text
        for task in task_directories
        for question in load_questions(task / "test.jsonl")[:questions_per_task]
    ]
    Random(0).shuffle(questions)
    with open_knowledge_base(data_directory) as (database, settings):
        fill_knowledge_base(database, settings, filler_directory, task_directories, chunk_count)
        measure_loading(database, settings)
        with start_scratch_service(settings.model, data_dir=settings.data_dir) as service:
            measure_replies(service, questions)


if __name__ == "__main__":
    typer.run(main)
