# shellcheck shell=bash
# How the batch scripts beside this file start collbench. docs/slurm.md lists the COLLBENCH_* settings.

set -euo pipefail

launcher=${COLLBENCH_LAUNCHER:-srun}
# Folders that a container must share with the host.
mounts=$PWD${COLLBENCH_MOUNTS:+,$COLLBENCH_MOUNTS}

refuse() {
  echo "Error: $*" >&2
  exit 2
}

count_devices() {
  { compgen -G '/dev/nvidia[0-9]*' || compgen -G '/dev/davinci[0-9]*' || echo cpu; } | wc -l
}

ranks_per_node=${COLLBENCH_RANKS_PER_NODE:-${SLURM_NTASKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-$(count_devices)}}}
[[ $ranks_per_node =~ ^[1-9][0-9]*$ ]] || refuse "the ranks on a node must be a whole number, not '$ranks_per_node'"
[[ $launcher == srun || $launcher == torchrun ]] || refuse "COLLBENCH_LAUNCHER is '$launcher', not srun or torchrun"
world=$((SLURM_JOB_NUM_NODES * ranks_per_node))

# step NODES TASKS_ON_EACH COMMAND...
step() {
  # collbench outlives a dead rank to say which it was, and binds each rank to its device's CPUs itself.
  local options=(--no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none --export=ALL)
  # An exclusive job holds every GPU, but its steps see none unless one of the two has asked for them.
  local asked=${SLURM_GPUS:-}${SLURM_GPUS_PER_NODE:-}${SLURM_GPUS_PER_TASK:-}
  if [[ -n ${SLURM_GPUS_ON_NODE:-} && -z $asked && ${SLURM_TRES_PER_TASK:-} != *gpu* ]]; then
    options+=("--gres=gpu:$SLURM_GPUS_ON_NODE")
  fi
  if [[ -n ${COLLBENCH_IMAGE:-} ]]; then
    options+=("--container-image=$COLLBENCH_IMAGE" "--container-mounts=$mounts" "--container-workdir=$PWD")
  fi
  srun --nodes="$1" --ntasks-per-node="$2" --ntasks=$(($1 * $2)) "${options[@]}" "${@:3}"
}

collbench_on_one_node() {
  step 1 1 collbench "$@"
}

collbench_on_all_nodes() {
  if ((world == 1)); then
    collbench_on_one_node "$@" # where collbench starts ranks of its own
  elif [[ $launcher == srun ]]; then
    step "$SLURM_JOB_NUM_NODES" "$ranks_per_node" collbench "$@"
  else (
    # A node's one task holds all its ranks, so it must not be held to what the job asked for each task.
    unset SLURM_{GPUS,CPUS,TRES}_PER_TASK SLURM_{GPU,TRES}_BIND SLURM_NTASKS_PER_{GPU,TRES}
    mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
    # shellcheck disable=SC2016 # each node expands its own number
    step "$SLURM_JOB_NUM_NODES" 1 sh -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
      --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$ranks_per_node" \
      --master-addr "${MASTER_ADDR:-${hosts[0]}}" --master-port "${MASTER_PORT:-29500}" -m collbench "$@"
  ) fi
}
