from torch import Tensor

Value = float | Tensor
