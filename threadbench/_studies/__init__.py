"""The studies, which decide what to measure next. Each command has a folder."""
