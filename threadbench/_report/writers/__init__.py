"""Each format that a report can be written in."""
