from pathlib import Path

import psutil


def list_mapped_weights(model_directory: Path, pid: int | None = None) -> set[str]:
    """Return the prepared files of `model_directory` that process `pid`, or this one, maps."""
    paths = (mapping.path for mapping in psutil.Process(pid).memory_maps())
    return {path for path in paths if Path(path).name.startswith(f"{model_directory.name}-")}
