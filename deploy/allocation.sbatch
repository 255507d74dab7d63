#!/usr/bin/env bash
# Run a distfrag command wholly inside one allocation. Activate the environment, then:
#
#   sbatch --nodes=4 allocation.sbatch run IMAGES -o OUT --size 32
#
# The driver and Dask's scheduler run side by side on the first node, and each Slurm task is one
# worker. If the time runs out, submit the same line again and it resumes. Options given to sbatch
# override those below. Set INTERFACE (to ib0, say) to choose the network, and SECURITY=false to do
# without TLS.
#
#SBATCH --job-name=distfrag
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@60
#SBATCH --no-kill
#SBATCH --open-mode=append

set -euo pipefail
unset "${!SQUEUE_@}"  # They would hide this job from squeue.

# The folder is on the shared file system, so that every node can read the scheduler's address and the key.
run=$PWD/distfrag-logs/$SLURM_JOB_ID
mkdir -p "$run"
rm -f "$run"/{scheduler.json,key.pem,ended}  # A requeued job keeps its id.
trap 'touch "$run/ended" || true; kill $(jobs -p) 2>/dev/null || true; rm -f "$run/key.pem"' EXIT

if [[ -n ${INTERFACE:-} ]]; then
    scheduler_network=(--interface "$INTERFACE")
    worker_network=(--interface "$INTERFACE")
else
    host=$(python -c 'import socket; print(socket.gethostbyname(socket.gethostname()))' 2>/dev/null) || host=127.0.0.1
    if [[ $host == 127.* ]] && ((SLURM_JOB_NUM_NODES > 1)); then
        # Debian gives a host's own name the address 127.0.1.1. Ask another node what it calls this one.
        host=$(srun --nodes=1 --ntasks=1 --ntasks-per-node=1 --relative=1 printenv SLURM_LAUNCH_NODE_IPADDR)
    fi
    scheduler_network=(--host "$host")
    worker_network=()
fi

# Dask runs the code of whoever it lets in, so it lets in only who can read this job's key.
protocol=tcp
if [[ ${SECURITY:-true} != false ]]; then
    protocol=tls
    python -P -m distfrag._runtime.clusters.keys "$run/key.pem"
    export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
    for setting in CA_FILE {CLIENT,SCHEDULER,WORKER}__{CERT,KEY}; do
        export "DASK_DISTRIBUTED__COMM__TLS__$setting=$run/key.pem"
    done
fi

# The driver needs memory too, so it counts as one more task on each node.
node_megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_ON_NODE))}
if ((node_megabytes == 0)); then  # --mem=0 asks for all that the node has.
    node_megabytes=$(python -c 'from distributed.system import MEMORY_LIMIT; print(MEMORY_LIMIT >> 20)')
fi
share=$((node_megabytes / (SLURM_NTASKS_PER_NODE + 1)))MiB

# Python starts slowly on a busy shared file system.
export DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=${DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT:-120s}
export DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT=${DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT:-10m}
export DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES=8 DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES=[]

# Keep one broken TLS connection from closing others. Dask's --preload would drop what your settings preload.
for role in scheduler worker; do
    export "DASK_DISTRIBUTED__${role^^}__PRELOAD=$(python -c "import dask.distributed
print([*dask.config.get('distributed.$role.preload'), 'distfrag._runtime.clusters.tls_errors'])")"
done
common=(--scheduler-file "$run/scheduler.json" --protocol "$protocol" --no-dashboard --dashboard-address 127.0.0.1:0)

dask scheduler "${common[@]}" --port 0 "${scheduler_network[@]}" &>"$run/scheduler.log" &

# With --no-kill, above and below, the job goes on when Slurm gives a node up. It would even go on without
# the first node, and do nothing until its time ran out.
requeue_if_lost() {
    local node=$1 job=(--noheader --jobs="$SLURM_JOB_ID") listed
    listed=$(squeue "${job[@]}" --nodelist="$node") && [[ -z $listed ]] || return 0
    case $(squeue "${job[@]}" --Format=Requeue) in
        0*) scancel "$SLURM_JOB_ID" ;;
        1*) scontrol requeue "$SLURM_JOB_ID" ;;
    esac
}

# A worker ends when it loses the scheduler, but its node may be cut off only for a while.
keep_working() {
    local ended=$1 first_node=$2
    shift 2
    until [[ -e $ended ]]; do
        "$@"
        sleep 3
        [[ -e $ended ]] || requeue_if_lost "$first_node"
    done
}
export -f requeue_if_lost keep_working

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --no-kill --kill-on-bad-exit=0 --wait=0 --output="$run/worker-%t.log" \
    bash -c 'keep_working "$@"' bash "$run/ended" "$SLURMD_NODENAME" \
    dask worker "${common[@]}" --death-timeout 120 --nthreads "$SLURM_CPUS_PER_TASK" --memory-limit "$share" \
    "${worker_network[@]}" 2>"$run/srun.log" &

# In the background, because bash handles Slurm's warning only while it is in `wait`.
distfrag "$@" --scheduler "$run/scheduler.json" --memory "$share" &
driver=$!
trap 'kill "$driver"; wait "$driver"' TERM
wait "$driver"
