"""One file for each knob that acts on a torch module. ``applied`` puts them together."""
