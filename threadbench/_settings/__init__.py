"""The knobs, the Settings value that holds them, and how users write both."""
