#!/usr/bin/env bash
# Run a distfrag command wholly inside one allocation. Activate the environment, then:
#
#   sbatch --nodes=4 allocation.sbatch run IMAGES -o OUT --size 32
#
# The driver and Dask's scheduler run side by side on the first node, and each Slurm task is one
# worker. If the time runs out, submit the same line again and it resumes. Options given to sbatch
# override those below. Set INTERFACE (to ib0, say) to choose the network.
#
#SBATCH --job-name=distfrag
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@60

set -euo pipefail

# The folder is on the shared file system, so that every node can read the scheduler's address.
run=$PWD/distfrag-logs/$SLURM_JOB_ID
mkdir -p "$run"
rm -f "$run/scheduler.json"  # A requeued job keeps its id.

if [[ -n ${INTERFACE:-} ]]; then
    scheduler_network=(--interface "$INTERFACE")
    worker_network=(--interface "$INTERFACE")
else
    scheduler_network=(--host "$(hostname)")
    worker_network=()
fi

# The driver needs memory too, so it counts as one more task on each node.
node_megabytes=${SLURM_MEM_PER_NODE:-$((SLURM_MEM_PER_CPU * SLURM_CPUS_ON_NODE))}
share=$((node_megabytes / (SLURM_NTASKS_PER_NODE + 1)))MiB

# Python starts slowly on a busy shared file system.
export DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=${DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT:-120s}
export DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT=${DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT:-10m}

trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
quiet=(--no-dashboard --dashboard-address 127.0.0.1:0)

dask scheduler --scheduler-file "$run/scheduler.json" --port 0 "${scheduler_network[@]}" "${quiet[@]}" \
    &>"$run/scheduler.log" &

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 --output="$run/worker-%t.log" \
    dask worker --scheduler-file "$run/scheduler.json" --death-timeout 120 \
    --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$share" "${worker_network[@]}" "${quiet[@]}" \
    2>"$run/srun.log" &

# In the background, because bash handles Slurm's warning only while it is in `wait`.
distfrag "$@" --scheduler "$run/scheduler.json" --memory "$share" &
driver=$!
trap 'kill "$driver"; wait "$driver"' TERM
wait "$driver"
