# Workers as PBS Pro or Torque jobs. slurm.yaml explains the keys that all systems share.
# This system is tested only as far as its job script: check yours with `distfrag cluster pbs.yaml`.

kind: pbs
jobs: 4
cores: 16
memory: 32GB
processes: 2
walltime: 01:00:00
# queue: workq
# account: my-project
# resource-spec: nodes=1:ppn=16,mem=32gb    # For Torque. The default is PBS Pro's `select`.
