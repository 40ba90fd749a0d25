"""Images for Podman that hold next to nothing: this machine's programs are mounted into them."""

import contextlib
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from support import need, write

_SETTINGS = """
    [containers]
    default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
    [engine]
    runtime = "runc"
"""
_TOP = list(Path("/").glob("[bl]i[bn]*"))
SYSTEM = {Path("/usr"), Path(sys.base_prefix), *(path for path in _TOP if not path.is_symlink())}


@contextlib.contextmanager
def imported(root, *variables, with_links=True, user=0):
    """The name of an image of the folder `root`. Its links are those of this machine, as /lib."""
    need("podman", "runc")
    os.environ["CONTAINERS_CONF"] = str(Path(write("containers.conf", _SETTINGS)).absolute())
    Path(root, "tmp").mkdir(parents=True)
    Path(root, "tmp").chmod(0o1777)
    for link in (path for path in _TOP if path.is_symlink() and with_links):
        Path(root, link.name).symlink_to(link.readlink())
    with tarfile.open("image.tar", "w") as archive:
        archive.add(root, ".")
    image = f"localhost/kernscope-test-{os.getpid()}"
    changes = [f"--change=ENV {variable}" for variable in variables]
    changes.append(f"--change=USER {user}")
    subprocess.run(["podman", "import", "-q", *changes, "image.tar", image], check=True)
    try:
        yield image
    finally:
        subprocess.run(["podman", "rmi", "--force", image], check=True, capture_output=True)


def read_only(folders):
    return [f"--volume={folder}:{folder}:ro" for folder in sorted(folders)]


def containers(image):
    listing = ["podman", "ps", "--all", "--quiet", "--filter", f"ancestor={image}"]
    return subprocess.run(listing, check=True, capture_output=True, text=True).stdout.split()
