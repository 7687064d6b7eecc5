"""Results and profiles as data, their files, and statistics as pure functions."""
