"""Device selection and capabilities."""

import torch


def select_device(name: str | None = None) -> torch.device:
    """Return the device called ``name``; by default a CUDA device if available, else the CPU."""
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def has_bfloat16(device: torch.device) -> bool:
    """Return whether ``device`` multiplies bfloat16 natively; emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def get_free_gpu_memory_mb() -> int | None:
    """Return the free memory of the default CUDA device in MiB, or None without one."""
    return torch.cuda.mem_get_info()[0] // 2**20 if torch.cuda.is_available() else None
