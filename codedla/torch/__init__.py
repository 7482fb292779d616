"""PyTorch without waiting for stragglers: exact training and inference, and learned codes."""

from codedla import _lazy

_lazy.optional("torch", "torch", "codedla.torch")

from codedla.torch.layers.model import code_linear_layers  # noqa: E402
from codedla.torch.learned import LearnedCode  # noqa: E402
from codedla.torch.learning import learn_code  # noqa: E402
from codedla.torch.training.backward import CodedBackward  # noqa: E402
from codedla.torch.training.batches import Batches  # noqa: E402
from codedla.torch.training.loss import Loss  # noqa: E402
from codedla.torch.training.recorder import record_ddp  # noqa: E402

__all__ = [
    "Batches",
    "CodedBackward",
    "LearnedCode",
    "Loss",
    "code_linear_layers",
    "learn_code",
    "record_ddp",
]
