# Workers as Grid Engine jobs. slurm.yaml explains the keys that all systems share.
# This system is tested only as far as its job script: check yours with `distfrag cluster sge.yaml`.

kind: sge
jobs: 4
cores: 16
memory: 32GB
processes: 2
walltime: 01:00:00
# queue: all.q

# Grid Engine is not told of `cores` and `memory`. Ask for both in your site's own terms.
resource-spec: m_mem_free=2G    # For each core.
job-extra-directives:
  - -pe smp 16
