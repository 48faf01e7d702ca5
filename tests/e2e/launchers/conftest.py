from support.kube_scenes import api, connect, space  # noqa: F401
