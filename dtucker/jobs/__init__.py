"""Running a job: its plan, its fits, its checkpoints and how it stops."""
