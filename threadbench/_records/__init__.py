"""Results, profiles and suites as data, and their files."""
