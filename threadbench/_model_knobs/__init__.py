"""The knobs that act on the calls that a torch module makes, one file or folder for each."""
