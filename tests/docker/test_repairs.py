"""The printed lines repair an image, word for word. None of these needs the network."""

import pytest

from tests.support.repairs import STARTED, image

__all__ = ["image"]

slow = pytest.mark.integration
SCRIPT = f"#!/bin/sh\necho {STARTED}\n"
FAST = {"libfast.so.1": ["fast"]}
ODD_NAMES = ['-it\'s a "name" $HOME `id`; é*', "back\\n #slash\\"]


@pytest.mark.integration
def test_a_venv_off_the_path(image):
    image.venv()
    image.package("trainer")
    image.imports("trainer")

    assert image.check_repair("job-start") == ['ENV PATH="/opt/venv/bin:$PATH"']


@pytest.mark.integration
def test_a_library_off_the_search_path_for_a_user_who_is_not_root(image):
    image.library("/opt/fast/lib/libfast.so.1.2", ["fast"])  # without the link of its soname
    image.native_package(FAST)
    image.config["user"] = "1000:1000"

    lines = image.check_repair("library-missing")
    assert (lines[0], lines[-1]) == ("USER root", "USER 1000:1000")


@slow
def test_a_conda_environment_off_the_path(image):
    image.base = "py37"
    image.site = "/opt/conda/lib/python3.7/site-packages"
    image.package("trainer")
    image.imports("trainer")
    image.config["env"] = {"PATH": "/usr/local/bin:/usr/bin:/bin"}

    image.check_repair("job-start")


@slow
def test_packages_of_another_users_site(image):
    image.site = "/opt/builder/.local/lib/python3.11/site-packages"
    image.package("trainer")
    image.imports("trainer")

    assert "PYTHONPATH" in image.check_repair("job-start")[0]


@slow
@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_command_off_the_path(image, name):
    image.write(f"/opt/{name}/bin/train", SCRIPT)
    image.config["cmd"] = ["train"]

    image.check_repair("job-start")


@slow
def test_only_python3_is_there(image):
    image.config["cmd"] = ["python", "/app/train.py"]

    image.check_repair("job-start")


@slow
def test_a_script_that_is_not_executable(image):
    name = '-it\'s a "name" \\'
    image.write(f"/app/{name}", SCRIPT)
    image.at(f"/app/{name}").chmod(0o644)
    image.config.update(cmd=[f"./{name}"], workdir="/app")

    image.check_repair("job-start")


@slow
def test_a_script_that_is_not_executable_in_an_image_without_a_shell(image):
    name = 'it\'s a "name" é\\'
    image.write(f"/app/{name}", f"#!/usr/bin/python3\nprint({STARTED!r})\n")
    image.at(f"/app/{name}").chmod(0o644)
    image.dockerfile = ['RUN ["rm", "/bin/sh", "/etc/passwd"]', "USER 1000"]
    image.config["cmd"] = [f"/app/{name}"]

    assert image.check_repair("job-start")[1].startswith('RUN ["chmod"')


@slow
def test_a_name_with_a_newline_gets_no_line(image):
    name = "/app/a\nRUN touch pwned"
    image.write(name, SCRIPT)
    image.at(name).chmod(0o644)
    image.config["cmd"] = [name]

    _, (failure,) = image.judge(image.make())
    assert not failure.get("repair")


@slow
@pytest.mark.parametrize("start", ["", "\ufeff"], ids=["crlf", "bom"])
def test_a_script_that_was_saved_on_windows(image, start):
    image.write("/app/train.sh", start + SCRIPT.replace("\n", "\r\n"))
    image.at("/app/train.sh").chmod(0o755)
    image.config["cmd"] = ["/app/train.sh"]

    image.check_repair("job-start")


@slow
@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_library_off_the_search_path(image, name):
    image.library(f"/opt/{name}/libfast.so.1", ["fast"])
    image.native_package(FAST)

    image.check_repair("library-missing")


@slow
def test_a_library_off_the_search_path_without_ldconfig(image):
    image.library("/opt/fast/lib/libfast.so.1", ["fast"])
    image.native_package(FAST)
    image.dockerfile = ["RUN rm /sbin/ldconfig"]

    assert image.check_repair("library-missing")[0].startswith("ENV LD_LIBRARY_PATH=")


@slow
def test_a_library_that_was_copied_in_after_ldconfig(image):
    image.library("/usr/local/lib/libfast.so.1", ["fast"])
    image.native_package(FAST)

    assert image.check_repair("ld-cache-stale") == ["RUN ldconfig"]


@slow
def test_a_link_to_a_release_that_was_replaced(image):
    image.library("/opt/fast/libfast.so.1.3", ["fast"])
    image.link("/opt/fast/libfast.so.1", "libfast.so.1.2")
    image.native_package(FAST, runpath="/opt/fast")

    image.check_repair("link-dangling")


@slow
def test_an_empty_library_that_hides_the_real_one(image):
    image.write("/opt/empty/libfast.so.1")
    image.library("/opt/fast/libfast.so.1", ["fast"])
    image.native_package(FAST, runpath="/opt/empty:/opt/fast")

    image.check_repair("library-damaged")


@slow
@pytest.mark.parametrize(
    "env",
    [{"LD_LIBRARY_PATH": "/opt/old:/opt/x"}, {"LD_PRELOAD": "/opt/old/libfast.so.1"}],
    ids=["path", "preload"],
)
def test_an_old_library_that_hides_the_right_one(image, env):
    image.library("/opt/old/libfast.so.1", ["slow"])
    image.library("/opt/fast/libfast.so.1", ["fast"])
    image.native_package(FAST, runpath="/opt/fast")
    image.config["env"] = env

    image.check_repair("library-shadowed")


@slow
def test_an_old_library_in_the_working_directory(image):
    image.library("/app/libfast.so.1", ["slow"])
    image.library("/opt/fast/libfast.so.1", ["fast"])
    image.native_package(FAST)
    image.config.update(env={"LD_LIBRARY_PATH": ":/opt/fast"}, workdir="/app")

    image.check_repair("empty-path-element")


@slow
def test_a_wrong_pythonhome(image):
    image.config["env"] = {"PYTHONHOME": "/opt/gone"}

    image.check_repair("python-interpreter")


@slow
@pytest.mark.parametrize("tier", ["static", "exec"])
def test_a_library_that_only_root_can_read(image, tier):
    image.library("/opt/fast/lib/libfast.so.1", ["fast"])
    image.native_package(FAST, runpath="/opt/fast/lib")
    image.run_as_app("chmod -R go= /opt/fast")

    image.check_repair("library-missing", "--tier", tier)


@slow
@pytest.mark.parametrize("tier", ["static", "exec"])
def test_a_package_that_only_root_can_read(image, tier):
    image.package("trainer", source="def train(): pass\n")
    image.write("/app/train.py", f"from trainer import train\nprint({STARTED!r})\n")
    image.run_as_app(f"chmod -R go= {image.inside('trainer')}")

    image.check_repair("job-start", "--tier", tier)


@slow
def test_a_venv_in_roots_home(image):
    image.venv("/root/venv")
    image.package("trainer")
    image.imports("trainer")
    image.write("/root/.ssh/key")
    image.config["cmd"] = ["/root/venv/bin/python", "/app/train.py"]
    image.run_as_app("chmod -R go= /root")

    lines = image.check_repair("job-start")
    assert lines[1] == "RUN chmod a+x /root && chmod -R a+rX /root/venv"


@slow
@pytest.mark.parametrize("command", ["mkdir -p /app/results/run", "echo > /app/log"])
def test_a_place_for_output_that_the_user_cannot_write(image, command):
    image.write("/app/train.sh", f"#!/bin/sh\nset -e\n{command}\nexec python3 /app/train.py\n")
    image.config["cmd"] = ["/app/train.sh"]
    image.run_as_app()

    image.check_repair("job-start")


@slow
@pytest.mark.parametrize("lacking", ["an account", "a home", "its cache"])
def test_a_home_that_cannot_be_written(image, lacking):
    source = "import os\nos.makedirs(os.path.expanduser('~/.cache/trainer'), exist_ok=True)\n"
    image.package("trainer", source=source)
    image.imports("trainer")
    if lacking == "an account":
        image.config["user"] = "1234"
    elif lacking == "a home":
        image.run_as_app()
    else:
        image.run_as_app("mkdir -p /home/app/.cache && chown app /home/app")

    image.check_repair("python-import")


@slow
def test_the_images_own_user_is_kept_where_a_host_has_another(image):
    image.library("/opt/fast/lib/libfast.so.1", ["fast"])
    image.native_package(FAST)
    image.config["user"] = "1000"

    _, (failure,) = image.judge(image.make(), "--host", "user=4321")
    assert failure["repair"][-1] == "USER 1000"


@slow
def test_a_venv_on_the_path_that_the_user_cannot_enter(image):
    image.venv("/root/venv")
    image.package("trainer")
    image.imports("trainer")
    image.config["env"] = {"PATH": "/root/venv/bin:/usr/bin:/bin"}
    image.run_as_app("chmod 700 /root")

    image.check_repair("job-start")


@slow
def test_a_script_from_windows_stays_behind_its_symlink(image):
    command = 'exec python3 "$(dirname "$(readlink -f "$0")")/train.py"'
    image.write("/app/train.sh", f"#!/bin/sh\r\n{command}\r\n")
    image.link("/usr/local/bin/train", "/app/train.sh")
    image.config["cmd"] = ["train"]

    image.check_repair("job-start")


@slow
def test_a_script_that_the_user_can_neither_run_nor_read(image):
    image.write("/app/train.sh", SCRIPT)
    image.at("/app/train.sh").chmod(0o600)
    image.config.update(cmd=["/app/train.sh"], user="1000")

    image.check_repair("job-start")
