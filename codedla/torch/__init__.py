"""Exact PyTorch training that does not wait for stragglers."""

from codedla import _lazy

_lazy.optional("torch", "torch", "codedla.torch")

from codedla.torch.backward import CodedBackward  # noqa: E402

__all__ = ["CodedBackward"]
