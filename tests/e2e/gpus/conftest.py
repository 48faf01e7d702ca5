from support.kernel_gpus import kernel  # noqa: F401
