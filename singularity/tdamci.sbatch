#!/bin/bash
# Process every subject as one task of an array, then run the group level:
#
#     sbatch tdamci.sbatch IMAGE.sif BIDS_DIR OUTPUT_DIR [options of both levels]
#
# PERSON_RESOURCES and GROUP_RESOURCES replace the jobs' resource requests, and CONTAINER_OPTIONS
# adds to the container's, such as a --bind for a file that an option names.
#SBATCH --job-name=tdamci
#SBATCH --time=10
set -euo pipefail

if (($# < 3)); then
    echo "usage: sbatch tdamci.sbatch IMAGE.sif BIDS_DIR OUTPUT_DIR [options]" >&2
    exit 2
fi
mkdir -p "$3/logs/slurm"
image=$(realpath -e "$1") data=$(realpath -e "$2") out=$(realpath -e "$3")
shift 3
subjects=("$data"/sub-*/)

run_tdamci() {
    # shellcheck disable=SC2086
    "$(command -v apptainer || command -v singularity)" run --cleanenv ${CONTAINER_OPTIONS:-} \
        --bind "$data:$data:ro" --bind "$out" "$image" "$data" "$out" "$@" \
        --nprocs "${SLURM_CPUS_PER_TASK:-1}"
}

submit_job() {
    local level=$1 resources=$2
    shift 2
    # shellcheck disable=SC2086
    TDAMCI_LEVEL=$level sbatch --parsable --export=ALL --job-name="tdamci-$level" \
        --output="${out//%/%%}/logs/slurm/%x-%j.log" $resources "$0" "$image" "$data" "$out" "$@"
}

case ${TDAMCI_LEVEL:-} in
participant)
    labels=()
    for ((k = SLURM_ARRAY_TASK_ID; k < ${#subjects[@]}; k += TDAMCI_TASKS)); do
        labels+=("$(basename "${subjects[k]}")")
    done
    run_tdamci participant "$@" --participant-label "${labels[@]}"
    ;;
group)
    run_tdamci group "$@"
    ;;
*)
    [[ -d ${subjects[0]} ]] || { echo "$data: has no sub-* directories" >&2; exit 18; }
    # Slurm's usual limit on an array; above it, each task takes several subjects.
    export TDAMCI_TASKS=$((${#subjects[@]} < 1000 ? ${#subjects[@]} : 1000))
    array=$(submit_job participant \
        "--array=0-$((TDAMCI_TASKS - 1)) ${PERSON_RESOURCES:---cpus-per-task=1 --mem=4G --time=60}" "$@")
    # afterany, since afterok would wait forever after one failed subject.
    group=$(submit_job group \
        "--dependency=afterany:${array%;*} ${GROUP_RESOURCES:---cpus-per-task=8 --mem=16G --time=720}" "$@")
    echo "Submitted array $array and group job $group; their logs go to $out/logs/slurm"
    ;;
esac
