"""The way to a cluster for callers that do not import Ray, which is an extra."""

from typing import TYPE_CHECKING

from kernscope.model.environment import Environment
from kernscope.process import extras

if TYPE_CHECKING:
    from kernscope.remote.cluster import Cluster


def cluster(environment: Environment) -> "Cluster":
    extras.require("ray", "a job on Ray")
    from kernscope.remote.cluster import Cluster

    return Cluster(environment)
