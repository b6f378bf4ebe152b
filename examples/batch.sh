#!/bin/sh
# A batch job: check the plan, test the fill, then complete with a checkpoint and a report.
# Usage: batch.sh IN OUT.zarr [FLAG...], with flags of reading and fitting, such as --var or --rank.
# After a stop or a kill, the same command goes on from the checkpoint.
set -eu
data=$1 out=$2
shift 2

dtucker plan "$data" "$@"
dtucker evaluate "$data" "$@"
# Exits with 75 if the time is up first.
dtucker complete "$data" "$out" "$@" --uncertainty \
    --checkpoint "$out.checkpoint" --time-limit "${TIME_LIMIT:-1h}" --report "$out.html"
