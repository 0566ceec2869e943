"""Hardware support for bfloat16."""

import torch


def get_native_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` has instructions for it, else float32: emulation is slower."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "mps":
        is_native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        has_instructions = torch.cpu.get_capabilities().get("avx512_bf16", False)
        is_native = has_instructions and supports_onednn_bfloat16()  # ONEDNN_MAX_CPU_ISA caps it
    return torch.bfloat16 if is_native else torch.float32


def supports_onednn_bfloat16() -> bool:
    """Return whether oneDNN runs bfloat16 on this CPU, which it may do by emulation."""
    return bool(
        torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
