"""Finding libraries by their name and place, and the packages that installed them."""

from envcheck.core.components.packages import Packages
from envcheck.core.context import TargetContext
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.loader.inventory import Inventory
from envcheck.core.plan import Launch, Plan
from tests.support.files import Files

LIBRARIES = ["/opt/a/libx.so.1", "/opt/a/deep/libx.so.2", "/opt/ab/libx.so.1", "/liby.so"]


def make_context(directory, contents):
    files = Files(directory, "/")
    for path, content in contents.items():
        files.write(path, content)

    tree = DirectoryFileSystem(str(directory))
    return TargetContext(tree, Launch("folder", {}), Plan(), lambda step: None)


def test_a_library_is_listed_once_under_its_name_and_each_directory_above_it(tmp_path):
    inventory = Inventory(make_context(tmp_path, dict.fromkeys(LIBRARIES, "")))
    inventory.add("/opt/a", deep=False)
    inventory.add("/")

    assert inventory.find_under("/opt/a") == inventory.find_under("/opt/a/") == LIBRARIES[:2]
    assert sorted(inventory.find_under("/")) == sorted(LIBRARIES)
    assert inventory.find_under("/op") == []
    assert inventory.find_by_name("libx.so.1") == ["/opt/a/libx.so.1", "/opt/ab/libx.so.1"]


def test_the_search_for_an_owner_ends_for_a_relative_path(tmp_path):
    listing = {"/env/conda-meta/x-1.0-h0.json": '{"files": ["lib/libx.so"]}'}
    packages = Packages(make_context(tmp_path, listing))

    assert packages.find_owner("/env/lib/libx.so", "x").version == "1.0"
    assert packages.find_owner("lib/libx.so", "x") is None
