#!/bin/bash
# A sweep into a history, a check for regressions, and the page:
# sbatch -p PARTITION -N NODES slurm/nightly.sbatch [options of collbench nightly]
#SBATCH --job-name=collbench-nightly
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-kill
#SBATCH --time=01:00:00

# sbatch runs a copy of this file, so Slurm is asked where the original is.
submitted=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o)
# shellcheck source=slurm/launch.sh
source "${COLLBENCH_SCRIPTS:-$(dirname "${submitted%%.sbatch *}")}/launch.sh" || exit 2

history=$(realpath --canonicalize-missing -- "${COLLBENCH_HISTORY:-collbench-history}")
mkdir -p "$history"
mounts+=,$history

# The world alone would show that something is slow. Pairs of ranks on two nodes show where.
groups=()
chosen=' --(group|tp|pp|cp|ep|preset|formula|config)[ =]'
if ((SLURM_JOB_NUM_NODES > 1 && world > 2 && world % 2 == 0)) && ! [[ " $* " =~ $chosen ]]; then
  groups=(--pp 2 --group "world,pp")
fi

status=0
collbench_on_all_nodes nightly "${groups[@]}" "$@" --out "$history" || status=$?

# torchrun turns every failure into 1. The job's last run has kept collbench's own code.
if [[ $launcher == torchrun ]] && ((status == 1)); then
  mapfile -t runs < <(grep -ls "\"SLURM_JOB_ID\": \"$SLURM_JOB_ID\"" "$history"/*/run.json)
  kept=$(sed -n 's/^ "exit_code": \([1-9][0-9]*\),$/\1/p' /dev/null "${runs[@]}" | tail -n 1)
  status=${kept:-1}
fi
exit "$status"
