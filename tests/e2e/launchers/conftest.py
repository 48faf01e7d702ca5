from support.kube_scenes import api, space  # noqa: F401
