"""Where a trace's ranks are read: on this machine, or on a Ray cluster."""

import contextlib
from collections.abc import Iterator

from kernscope.formats.traces.discovery import Found
from kernscope.formats.traces.reading import Reading
from kernscope.model.environment import Environment

# More would only add memory: by then the one process that takes the results is the limit.
_MOST_AT_ONCE = 16


@contextlib.contextmanager
def reading_in(environment: Environment, found: Found) -> Iterator[Reading]:
    if environment.name == "local":
        yield Reading(found)
        return
    from kernscope.remote import joining, reading
    from kernscope.remote.nodes import Wish

    with joining.cluster(environment) as cluster:
        cluster.need(Wish(), ["isal"], unless_seen=reading.files_of(found.ranks + found.captures))
        cluster.size = min(cluster.size, _MOST_AT_ONCE)
        yield reading.ClusterReading(found, cluster)
