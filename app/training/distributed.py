"""Sets up data parallelism for a worker that `accelerate launch` started."""

import os

lazy import torch
lazy from accelerate import PartialState

from app.serving.base_model import load_base_policy
from app.settings import Settings
from app.training.priority import lower_thread_priority
lazy from model.training.distributed import DataParallelGroup


def init_distributed(
    settings: Settings, fingerprint: str | None = None
) -> DataParallelGroup | None:
    """Return the process group, or None for a single process.

    Only the main process returns. The others load the base model `fingerprint` and serve it.
    """
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return None
    use_cpu = settings.device == "cpu" or not torch.cuda.is_available()
    group = DataParallelGroup(PartialState(cpu=use_cpu))
    if not group.is_main_process:
        lower_thread_priority()  # only the main process writes to the database
        policy = load_base_policy(settings, for_training=True, fingerprint=fingerprint)
        group.run_worker_loop(policy)
    return group
