"""The space of settings, and the optuna study that searches it."""
