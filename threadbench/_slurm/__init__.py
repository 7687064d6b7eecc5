"""Running a study as Slurm jobs: submit, follow and merge."""
