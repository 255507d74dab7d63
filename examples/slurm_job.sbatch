#!/usr/bin/env bash
# The whole analysis as a Slurm job. Activate the environment, then:
#
#   sbatch examples/slurm_job.sbatch deploy/slurm.yaml IMAGES OUT [options of `distfrag run`]
#
# This small job is the driver. It submits the worker jobs that the cluster file describes, and cancels
# them when it ends. If its time runs out, submit the same line again and it resumes. Then copy
# OUT/report.html home. Where a job may not submit jobs, use deploy/allocation.sbatch instead.
#
#SBATCH --job-name=distfrag-driver
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=08:00:00
#SBATCH --signal=B:TERM@60

set -euo pipefail

cluster=${1:?give a cluster file} images=${2:?give the images} output=${3:?give an output folder}
shift 3

# With exec, Slurm's warning a minute before the end reaches distfrag, which saves and stops.
exec distfrag run "$images" -o "$output" --cluster "$cluster" "$@"
