# One Slurm job for each scan. With SLURMGraph, bidsqc submits them all and returns at once.
plugin: SLURM
plugin_args:
  sbatch_args: --cpus-per-task=1 --mem=2G --time=0:10:00
