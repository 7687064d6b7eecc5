"""One file for each library that starts threads. docs/architecture.md shows how to add one."""
