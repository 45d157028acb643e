# For --use-plugin: each batch of scans, and each group step, becomes a job.
# For other schedulers, write "plugin: SGE" or "plugin: PBS", with qsub_args in place of sbatch_args.
plugin: SLURM
plugin_args:
  sbatch_args: --cpus-per-task=1 --mem=3G --time=120
  max_jobs: 200
