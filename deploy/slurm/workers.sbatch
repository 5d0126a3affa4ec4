#!/usr/bin/env bash
# Adds every node of an allocation to a running grid, until its time is up:
#   export WASMGRID_COORDINATOR=https://HOST:7420 WASMGRID_TOKEN=…
#   sbatch --nodes 8 --exclusive --time 4:00:00 workers.sbatch
# Its arguments go to `wasmgrid worker`. `scancel --signal TERM ID` drains the workers.
#SBATCH --job-name=wasmgrid-workers
#SBATCH --ntasks-per-node=1
# They finish their tasks in the last two minutes.
#SBATCH --signal=TERM@120
set -euo pipefail
: "${WASMGRID_COORDINATOR:?must be the URL of the coordinator}"

# Spill files belong on each node's own disk, and a home directory is seldom there.
# shellcheck disable=SC2016 # The node expands these.
exec srun --cpu-bind none bash -c '
  WASMGRID_CACHE_DIR=$(mktemp -d) && export WASMGRID_CACHE_DIR
  trap "rm -rf \"\$WASMGRID_CACHE_DIR\"" EXIT
  trap : TERM
  wasmgrid worker --name "$SLURMD_NODENAME:$SLURM_JOB_ID" --slots "$SLURM_CPUS_ON_NODE" "$@"' - "$@"
