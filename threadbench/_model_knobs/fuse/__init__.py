"""The ``fuse`` knob: batch norm, a skip's add, ReLU and pooling run in the kernel before them.

What to fuse is found from the calls themselves. A convolution returns a tensor whose values are
still to be filled in, and so does each fusable step that is applied to it. Any other call to torch
fills them all in first. Results in between that nobody holds by then are never computed.
"""
