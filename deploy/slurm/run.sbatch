#!/usr/bin/env bash
# Runs one job on every node of an allocation. Its arguments are those of `wasmgrid submit`:
#   sbatch --nodes 8 --exclusive run.sbatch job.wasm --input data --output out
# Every node must see `wasmgrid` on its PATH, and the directory that this is submitted from.
# The store is a temporary directory there, unless WASMGRID_STORE names one that is not in use.
#SBATCH --job-name=wasmgrid
#SBATCH --ntasks-per-node=1
set -euo pipefail

# A requeued job keeps its id, so it finds this store and goes on from where it was.
own_store=$PWD/.wasmgrid-$SLURM_JOB_ID
WASMGRID_TOKEN=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
export WASMGRID_TOKEN

exec {announced}< <(exec wasmgrid coordinator --store "${WASMGRID_STORE:-$own_store}" --listen 0.0.0.0:0)
coordinator=$!
read -r -u "$announced" url
WASMGRID_COORDINATOR=https://$(hostname):${url##*:}
export WASMGRID_COORDINATOR

# Spill files belong on each node's own disk, and a home directory is seldom there.
# shellcheck disable=SC2016 # The node expands these.
srun --cpu-bind none bash -c '
  WASMGRID_CACHE_DIR=$(mktemp -d) && export WASMGRID_CACHE_DIR
  trap "rm -rf \"\$WASMGRID_CACHE_DIR\"" EXIT
  trap : TERM
  wasmgrid worker --name "$SLURMD_NODENAME" --slots "$SLURM_CPUS_ON_NODE" --reconnect-for 1m' &
workers=$!

# So that a job on mixed CPUs is known to be one when it starts.
while table=$(wasmgrid workers) && [ "$(wc -l <<<"$table")" -le "$SLURM_JOB_NUM_NODES" ]; do
  kill -0 "$workers" 2>/dev/null || { echo "error: the workers did not start" >&2 && exit 1; }
  sleep 0.2
done

status=0
wasmgrid submit --id "slurm-$SLURM_JOB_ID" "$@" || status=$?
wasmgrid workers >&2
scancel --signal TERM "$SLURM_JOB_ID"
wait "$workers" || true
kill "$coordinator"
wait "$coordinator" || true
rm -rf "$own_store"
exit "$status"
