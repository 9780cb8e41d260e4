#!/bin/sh
# A golden check on four nodes. Submit it from the repository's root, on a filesystem that they share:
#
#   sbatch deploy/shards/golden.sbatch prompts.jsonl -m /models/qwen2.5-7b
#
#SBATCH --job-name=golden
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=02:00:00
set -eu

parts=golden-$SLURM_JOB_ID
srun --cpu-bind=none deploy/shards/shard "$parts" verbatim golden check "$@"
verbatim golden merge "$parts"/*.json --junit "$parts.xml" --markdown "$parts.md"
