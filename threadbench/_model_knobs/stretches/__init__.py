"""Running the parts of a graph that need no gradient, each as one call of the compiled kernels.

A *stretch* is a run of a graph's nodes that the kernels can all compute. At its first call it is
*lowered* to kernels and elementwise operations, those are *fused* into jobs, and the jobs are
written down as a *program*. A program serves every later call whose sizes lead to the same choices.
"""
