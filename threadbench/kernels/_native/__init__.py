"""The compiled kernels. The C is in c/, and every pointer reaches it through ``operands``."""
