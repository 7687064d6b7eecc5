"""The torch engine: what applies the model knobs. docs/architecture.md has its picture."""
