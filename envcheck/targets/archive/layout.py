"""Tells an archive of images from a root file system, by the files at its top."""

from envcheck.core.filesystem import DirectoryFileSystem, FileSystem, Unreadable
from envcheck.targets.folder.target import is_root_file_system

INDEX_FILE = "index.json"
MANIFEST_FILE = "manifest.json"


def is_image_layout(path: str) -> bool:
    """Return whether a directory is an OCI or skopeo dir: layout, or an unpacked `docker save`."""
    try:
        return has_images(DirectoryFileSystem(path))
    except Unreadable:
        return False


def has_images(tree: FileSystem) -> bool:
    """Return whether the files are those of an archive of images."""
    has_image_file = any(map(tree.is_file, ("oci-layout", INDEX_FILE, MANIFEST_FILE)))
    # A root may have a manifest.json of its own
    return has_image_file and not is_root_file_system(tree)
