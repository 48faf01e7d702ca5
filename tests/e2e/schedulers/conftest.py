from support.kube_scenes import api, connect, space  # noqa: F401
from support.slurm_scenes import scene, slurm, started  # noqa: F401
