#!/bin/bash
# Complete a store on one node, and go on after the walltime:
#
#   sbatch --mem=34G one-node.sbatch IN OUT CHECKPOINT [flags of `dtucker complete`]
#
# `dtucker` must be on the PATH. Flags given to sbatch override the lines below.
# They ask for no memory, because sbatch would refuse --mem-per-cpu beside a --mem here, and the reverse.
#SBATCH --job-name=dtucker
#SBATCH --nodes=1 --ntasks=1 --cpus-per-task=16 --time=04:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append
# The scheduler listens on loopback, which the node's other users could reach.
#SBATCH --exclusive=user
set -u
data=${1:?IN is missing} out=${2:?OUT is missing} checkpoint=${3:?CHECKPOINT is missing}
shift 3

# The memory of one process on the node $1, where the driver takes a share too. Slurm sets at most one of these
# variables, in MiB, and none if the job may use all of the node's memory.
share() {
    local memory=$((${SLURM_MEM_PER_NODE:-0} + ${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK
        + ${SLURM_MEM_PER_GPU:-0} * ${SLURM_GPUS_ON_NODE:-0}))
    ((memory)) || memory=$(scontrol show node "$1" | grep -oP '\bRealMemory=\K\d+')
    echo "$((memory / (SLURM_CPUS_PER_TASK + 1)))MiB"
}

dtucker complete "$data" "$out" --checkpoint "$checkpoint" --workers "$SLURM_CPUS_PER_TASK" \
    --memory-limit "$(share "$SLURMD_NODENAME")" "$@" &
driver=$! cancelled=

trap 'kill -USR1 $driver' USR1
trap 'cancelled=1; kill -TERM $driver' TERM
# A trapped signal ends `wait` early, with the driver still saving.
while wait $driver; status=$?; ((status > 128)) && kill -0 $driver 2>/dev/null; do :; done

# Slurm sends TERM for scancel, which must stand, and for pre-emption, which it requeues by itself.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < ${MOST_REQUEUES:-20})) && [[ ! $cancelled ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
