#!/bin/bash
# Complete a store on several nodes, over TLS, and go on after the walltime:
#
#   sbatch --mem=34G many-nodes.sbatch IN OUT CHECKPOINT [flags of `dtucker complete`]
#
# `dtucker`, `dask` and `openssl` must be on the PATH, and every node must see the working directory.
# Set INTERFACE (such as ib0) to choose the network. Flags given to sbatch override the lines below.
# They ask for no memory, because sbatch would refuse --mem-per-cpu beside a --mem here, and the reverse.
#SBATCH --job-name=dtucker
#SBATCH --nodes=4 --ntasks-per-node=1 --cpus-per-task=16 --time=04:00:00
#SBATCH --signal=B:USR1@120 --requeue --open-mode=append --no-kill
set -u
data=${1:?IN is missing} out=${2:?OUT is missing} checkpoint=${3:?CHECKPOINT is missing}
shift 3

# The memory of one process on the node $1, where the driver and the scheduler take a share too. Slurm sets at
# most one of these variables, in MiB, and none if the job may use all of the node's memory.
share() {
    local memory=$((${SLURM_MEM_PER_NODE:-0} + ${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK
        + ${SLURM_MEM_PER_GPU:-0} * ${SLURM_GPUS_ON_NODE:-0}))
    ((memory)) || memory=$(scontrol show node "$1" | grep -oP '\bRealMemory=\K\d+')
    echo "$((memory / (SLURM_CPUS_PER_TASK + 1)))MiB"
}

# Whoever reaches a scheduler can run code, so every connection needs this job's key, which only you can read.
private=$(mktemp -d "$PWD/.dtucker-$SLURM_JOB_ID-XXXXXX") || exit 1
trap 'exec 2>/dev/null; kill -KILL $(jobs -p); rm -rf "$private"' EXIT
openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=dtucker \
    -keyout "$private/key.pem" -out "$private/cert.pem" 2>/dev/null || { echo "openssl made no key" >&2; exit 1; }
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/key.pem"
done
export DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES=10 DASK_LOGGING__DISTRIBUTED=warning
# Dask's own setting makes every chunk fault in fresh pages, which halves the speed of reads.
export MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432

# The status pages take no key, so they stay on loopback.
common=(--scheduler-file "$private/scheduler.json" --protocol tls --dashboard-address 127.0.0.1:0)
common+=(${INTERFACE:+--interface "$INTERFACE"})
log=dask-$SLURM_JOB_ID.log
dask scheduler "${common[@]}" --port 0 &>>"$log" &

# One step a node, started again if it is lost.
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    while :; do
        srun --nodelist="$node" --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --job-name=worker \
            dask worker "${common[@]}" --nworkers "$SLURM_CPUS_PER_TASK" --nthreads 1 --no-dashboard \
            --memory-limit "$(share "$node")"
        sleep 5
    done &>>"$log" &
done

dtucker complete "$data" "$out" --checkpoint "$checkpoint" --scheduler-file "$private/scheduler.json" "$@" &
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
