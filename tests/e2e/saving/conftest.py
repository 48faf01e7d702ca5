from support.slurm_scenes import slurm, started  # noqa: F401
