"""The knobs' declarations. docs/architecture.md shows how to add one."""
