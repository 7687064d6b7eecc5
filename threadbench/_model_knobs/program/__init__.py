"""The model knobs on the models of a program that knows nothing of them."""
