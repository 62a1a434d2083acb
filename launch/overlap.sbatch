#!/usr/bin/env bash
#SBATCH --job-name=overlap
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --exclusive
#SBATCH --time=30
#
# Runs an overlap command on every GPU of several nodes.
#
#   sbatch --nodes=4 overlap.sbatch run -c all_reduce,all_gather_into_tensor
#   LAUNCHES=5 sbatch overlap.sbatch bandwidth all_reduce -b 1M -e 1G -f 2 --base-dir nightly/today
#
# OVERLAP is the program, at the same path on every node. LAUNCHES repeats the launch, as `compare`
# wants. Only the first node writes files. Ask for GPUs per node and not per task: NCCL needs each
# rank to see its neighbours' GPUs. On a shared node, Slurm may take all the cores from one socket,
# far from half the GPUs, so the job takes whole nodes.
set -euo pipefail
[ $# -gt 0 ] || set -- run

status=0
for _ in $(seq "${LAUNCHES:-1}"); do
    # Since Slurm 22.05, srun does not take the CPUs per task from the allocation.
    srun --mpi=pmix --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --cpu-bind=none \
        "${OVERLAP:-overlap}" "$@" || status=$?
    # Bad arguments would be bad every time. After any other failure, the next launch may work.
    [ $status != 2 ] || break
done
exit $status
