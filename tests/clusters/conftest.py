from clusters.fixtures import *  # noqa: F403
