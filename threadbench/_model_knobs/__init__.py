"""The torch engine, which applies the model knobs. docs/architecture.md has a diagram of it."""
