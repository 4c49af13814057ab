"""Starts the ranks of a job: on this host, or through mpirun, Slurm or Kubernetes."""
