# Workers as Slurm jobs:   distfrag run IMAGES -o OUT --cluster slurm.yaml
# To see the job script:   distfrag cluster slurm.yaml
#
# The driver and Dask's scheduler run where you type the command. If your site forbids that on a
# login node, submit the command itself as a small job, or use allocation.sbatch.

kind: slurm
jobs: 4               # Kept in the queue until the work ends. It starts with the first to arrive.
timeout: 1h           # Give up after this long without any worker.

# What one job asks for. These keys and those below are dask-jobqueue's.
cores: 16
memory: 32GB
processes: 2          # Two workers, each with 8 threads and 16 GB.
walltime: 01:00:00    # Workers leave shortly before this, and a new job is submitted.
# gpus: 2             # Cards for `--device cuda`, with a worker for each.
# queue: compute      # The partition.
# account: my-project
# job-extra-directives:
#   - --constraint=avx2

# Workers use the same Python as the driver, so it must be on a shared file system.
# job-script-prologue:
#   - export NUMBA_CACHE_DIR=$SCRATCH/numba-cache
# local-directory: $TMPDIR
log-directory: distfrag-logs

# By default the scheduler listens at the address of its host's name, and each worker at the
# address by which it reaches the scheduler.
# interface: ib0      # For the workers, and for the scheduler unless it has its own.
# scheduler-options:
#   interface: eth0
# security: true      # TLS with throwaway keys. Without it, whoever reaches a port can run code as you.
