# Workers as LSF jobs. slurm.yaml explains the keys that all systems share.
# This system is tested only as far as its job script: check yours with `distfrag cluster lsf.yaml`.

kind: lsf
jobs: 4
cores: 16
memory: 32GB
processes: 2
walltime: 01:00    # Hours and minutes.
# queue: normal
# project: my-project
# lsf-units: mb    # LSF_UNIT_FOR_LIMITS, if lsf.conf cannot be read.
