"""The capabilities that show in the driver libraries that a job opens by name."""

from tests.support import stacks

RULE = ("driver-capabilities", "NVIDIA_DRIVER_CAPABILITIES")
ENCODER = "libnvidia-encode.so.1"


def test_a_declared_program_that_opens_the_encoder(root):
    root.library("/usr/lib/libavcodec.so.59", text=ENCODER)
    root.program("/usr/bin/ffmpeg", needs={"libavcodec.so.59": []})
    matrix = 'commands = ["ffmpeg"]'
    root.judge(matrix).is_clean()  # it is given no GPU

    root.env["NVIDIA_VISIBLE_DEVICES"] = "all"
    words = (ENCODER, "/usr/lib/libavcodec.so.59", "=compute,utility,video")
    root.judge(matrix).only("warn", *RULE, *words)
    root.judge(matrix, hosts=["runtime=cdi"]).is_clean()

    root.env["NVIDIA_DRIVER_CAPABILITIES"] = "compute,video,utility"
    root.judge(matrix).is_clean()


def test_a_package_that_opens_optix(root):
    stacks.torch(root)
    matrix = stacks.needing(root, {}, text="libnvoptix.so.1")

    root.judge().is_clean()
    root.judge(matrix).only("warn", *RULE, "lacks graphics", "import trainer")


def test_an_extension_that_links_the_decoder(root):
    stacks.torch(root)
    root.extension("frames/_gpu.abi3.so", needs={"libnvcuvid.so.1": ["cuvidCreateDecoder"]})
    root.package("frames")

    root.judge('imports = ["frames"]').only("warn", *RULE, "libnvcuvid.so.1")


def test_an_ffmpeg_that_a_package_bundles_or_links_shows_nothing(root):
    stacks.torch(root)
    root.library("trainer.libs/libavcodec-0123abcd.so.61", text=ENCODER)
    root.library("/usr/lib/libavcodec.so.59", text=ENCODER)
    matrix = stacks.needing(
        root,
        {"libavcodec-0123abcd.so.61": [], "libavcodec.so.59": []},
        runpath="$ORIGIN/../trainer.libs",
        text="this build does not use libnvcuvid.so.1 at all",
    )

    verdict = root.judge(matrix)
    verdict.is_clean()
    assert list(verdict.facts.nvidia.opened_by_name.values()) == [(ENCODER,), (ENCODER,)]
