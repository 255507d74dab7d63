# Two small workers on the one-node Slurm that trial-slurm.sh starts.

kind: slurm
jobs: 2
timeout: 2m
cores: 1
memory: 2GB
walltime: 00:10:00
interface: lo    # Everything listens on loopback only.
