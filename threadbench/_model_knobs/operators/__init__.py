"""The operator tier: kernels that stand in for torch's own at its dispatcher, below autograd.

Each returns fully computed tensors with stock's strides, or None to leave the call to torch.
"""
