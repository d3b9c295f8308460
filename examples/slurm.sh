#!/usr/bin/env bash
#SBATCH --array=0-7 --gpus=1 --requeue
# One shard for each task of a SLURM array. A requeued task goes on from its saved progress.
# Run each experiment in a folder of its own.
#
#   job=$(sbatch --parsable slurm.sh -m model.h5 -d mnist --dims log:8:784:32 --norm inf)
#   sbatch --dependency="afterok:$job" --wrap 'advdim aggregate shard-*.h5 -o curves.h5'
set -euo pipefail

# SLURM's own count of tasks changes when only some are submitted again, so it is kept from the first submission.
[ -s shards.txt ] || { echo "$SLURM_ARRAY_TASK_COUNT" > "shards.$$" && mv "shards.$$" shards.txt; }

# exec lets SLURM's SIGTERM reach advdim itself.
exec advdim attack "$@" --shard "$SLURM_ARRAY_TASK_ID/$(cat shards.txt)" -o "shard-$SLURM_ARRAY_TASK_ID.h5"
