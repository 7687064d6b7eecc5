"""The operator tier: kernels that stand in for torch's own at its dispatcher, below autograd.

Each returns finished values with stock's strides, or None to leave the call to torch.
"""
