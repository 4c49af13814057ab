"""Where a job runs: its ranks, its devices, the strategies that join them, and the launchers."""
