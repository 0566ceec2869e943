"""No request waits for kernel compilation."""

import subprocess
import sys
from concurrent.futures import Future
from importlib import import_module
from itertools import count
from unittest.mock import Mock

import pytest

from model.kernels import compiler
from model.nn.operations import ArrayOperations
from model.policies.transformer import loading
from model.policies.transformer.loading import load_policy
from model.types import SamplingParams, TokenizedExample

COUNT_COMPILATIONS_SCRIPT = """
import sys
from numba.core.event import install_recorder
from model.kernels.compiler import compile_in_background
from model.policies.transformer.loading import load_policy
from model.types import SamplingParams

policy = load_policy(sys.argv[1], context_length=256, device="cpu", wait_for_kernels=False)
compile_in_background(str(policy.network.kv_shape.dtype).removeprefix("torch.")).result(300)
requests = [([5] * (1 + 9 * n), SamplingParams(1 + n, ignore_eos=True)) for n in range(7)]
with install_recorder("numba:compiler_lock") as recorder:
    policy.sample(requests, policy.initialize_adapter(8))
print(len(recorder.buffer))
"""


@pytest.mark.slow
def test_compile_in_background_covers_all_serving_kernels(tiny_model):
    command = [sys.executable, "-c", COUNT_COMPILATIONS_SCRIPT, str(tiny_model)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "0\n"


def test_forward_switches_to_kernels_mid_reply(tiny_model, monkeypatch):
    compilation = Future()
    array_operations = Mock(wraps=ArrayOperations)
    monkeypatch.setattr(loading, "compile_in_background", lambda _: compilation)
    monkeypatch.setattr(loading, "_KERNEL_CACHE_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr("model.nn.llama.ArrayOperations", array_operations)
    policy = load_policy(
        str(tiny_model),
        context_length=256,
        device="cpu",
        precision="float32",
        wait_for_kernels=False,
    )
    step_counter = count()
    original_forward = policy.network.forward

    def enable_kernels_after_five_steps(batch):
        if next(step_counter) == 5:
            compilation.set_result(None)
        return original_forward(batch)

    monkeypatch.setattr(policy.network, "forward", enable_kernels_after_five_steps)
    (completion,) = policy.sample([([5, 6, 7], SamplingParams(12, ignore_eos=True))], None)
    assert array_operations.call_count == 7
    example = TokenizedExample(completion.prompt_ids, completion.token_ids)
    expected = policy.compute_logprobs(example, 1.0, None)
    assert completion.policy_logprobs == pytest.approx(expected, abs=1e-4)


def test_compile_in_background_logs_failure(caplog):
    assert compiler.compile_in_background("no such precision").exception(60)
    assert "can't be compiled" in caplog.text


@pytest.mark.slow
def test_compile_in_background_starts_child_process_only_on_cache_miss(tmp_path, monkeypatch):
    source_path = tmp_path / "cached_kernel.py"
    source_path.write_text("import numba\n@numba.njit(cache=True)\ndef kernel(): return 1")
    monkeypatch.syspath_prepend(tmp_path)

    def call_new_dispatcher(_=None):
        sys.modules.pop("cached_kernel", None)
        import_module("cached_kernel").kernel()

    run_child = Mock()
    monkeypatch.setattr(compiler, "warm_up_kernels", call_new_dispatcher)
    monkeypatch.setattr(compiler.subprocess, "run", run_child)
    compiler.compile_in_background("cold").result(60)
    assert run_child.call_count == 1
    compiler.compile_in_background("warm").result(60)
    assert run_child.call_count == 1


def test_load_policy_compiles_integer_kernels_if_child_process_fails(tiny_model, monkeypatch):
    compilation = Future()
    compilation.set_exception(OSError("no memory for a child process"))
    monkeypatch.setattr(loading, "compile_in_background", lambda _: compilation)
    monkeypatch.setattr(loading, "warm_up_kernels", Mock())
    options = {"device": "cpu", "precision": "int8", "wait_for_kernels": False}
    load_policy(str(tiny_model), context_length=64, **options)
    loading.warm_up_kernels.assert_called_once()
