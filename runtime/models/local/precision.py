"""Chooses the precision of a model's weights, and lays them out for a CPU that computes in bfloat16."""

# pyright: reportMissingImports=false
import torch


def cpu_dtype() -> torch.dtype:
    """Returns bfloat16 if this CPU has instructions for it. Any other only emulates half precision."""
    has = torch.cpu.get_capabilities()
    is_native = torch.backends.mkldnn.is_available() and (has.get("avx512_bf16") or has.get("amx_bf16"))
    return torch.bfloat16 if is_native else torch.float32


def pack_weights(module: torch.nn.Module) -> None:
    """Puts each linear layer's weights in oneDNN's layout, which torch would otherwise do for every token."""
    for name, child in module.named_children():
        if type(child) is torch.nn.Linear and child.weight.dtype is torch.bfloat16:
            setattr(module, name, _PackedLinear(child))
        else:
            pack_weights(child)


class _PackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        # Some models read the type or the shape of a layer's `weight`, so it keeps both.
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 16)
        self.bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
