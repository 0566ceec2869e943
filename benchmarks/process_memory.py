"""The memory of a running service's processes. Linux only."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil


class MemoryUsage(NamedTuple):
    """In MB."""

    pss: float  # divides the pages that processes share, such as mapped weights, among them
    anonymous: float  # not backed by a file, so the OS can't reclaim it; a leak shows here
    anonymous_pss: float  # a forked worker shares anonymous pages with the API
    peak_rss: float

    def __str__(self) -> str:
        return f"{self.pss:.0f} MB (anonymous {self.anonymous:.0f}, peak RSS {self.peak_rss:.0f})"


def measure_memory(process: psutil.Process) -> MemoryUsage:
    directory = Path("/proc", str(process.pid))
    report = (directory / "smaps_rollup").read_text() + (directory / "status").read_text()
    fields = ("Pss", "Anonymous", "Pss_Anon", "VmHWM")
    kibibytes = (int(report.partition(f"\n{field}:")[2].split()[0]) for field in fields)
    return MemoryUsage(*(size * 1024 / 1e6 for size in kibibytes))


def find_worker(api_process: psutil.Process) -> psutil.Process:
    return next(child for child in api_process.children() if "worker" in child.cmdline())


def estimate_isolated_pss(processes: Sequence[psutil.Process]) -> float:
    """Return the total PSS in MB that `processes` would have if no other one mapped their files.

    Of each file, the process with the most resident pages is assumed to have those of the others.
    """
    file_bytes: Counter[str] = Counter()
    for process in processes:
        mappings: list[Any] = process.memory_maps()
        file_bytes |= Counter({entry.path: entry.rss - entry.anonymous for entry in mappings})
    anonymous = sum(measure_memory(process).anonymous_pss for process in processes)
    return anonymous + file_bytes.total() / 1e6


def format_service_memory(api_process: psutil.Process) -> str:
    processes = api_process, find_worker(api_process)
    api, worker = map(measure_memory, processes)
    return (
        f"PSS {api.pss + worker.pss:.0f} MB ({estimate_isolated_pss(processes):.0f} if isolated): "
        f"API {api}, worker {worker}"
    )
