"""OpenMP's thread pools, counted as the operating system's threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

from app.openmp import release_openmp_pool
from tests.support.waiting import wait_until


def list_thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP limits its spinning")
def test_release_openmp_pool_ends_threads_and_allows_later_operations():
    def run_and_release():
        thread_count = torch.get_num_threads()
        torch.set_num_threads(2)
        try:
            initial_ids = list_thread_ids()
            torch.ones(1 << 20).exp()
            pool_ids = list_thread_ids() - initial_ids
            release_openmp_pool()
            wait_until(lambda: pool_ids - list_thread_ids(), "the pool to end")
            return torch.ones(1 << 20).sum().item()
        finally:
            torch.set_num_threads(thread_count)

    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(run_and_release).result() == 1 << 20
