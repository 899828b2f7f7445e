"""The name of a GPU, as people, vendors' tools and schedulers write it.

The words that may stand beside a model were checked against the product names in NVIDIA/open-gpu-kernel-modules
595.45.04 (src/nvidia/generated/g_nv_name_released.h) and in libdrm's amdgpu.ids.
"""

import functools
import re
from collections.abc import Sequence

from envcheck.core.subjects.device.gpus import Gpu

_ARCH = re.compile(r"sm_[1-9]\d{1,2}|gfx\d{1,2}[0-9a-f]{2}(:(xnack|sramecc)[+-])*")
# Words that vendors' tools print around a model, and that do not change what it is
_FILLER = re.compile(r"nvidia|tesla|geforce|amd|instinct|radeon|agx|gpu")
# Words that tell the variants of one model apart. All variants have the model's architecture.
_VARIANT = re.compile(
    r"""
    \d+(gb|gib|g)|hbm\d?e?|3e                                           # memory
    |sxm\d?|pcie?|nvl\d*|nvlink|oam|fhhl|sff|[hd]gxs?|cnx|apu|dual|slot  # board
    |active|ac|lc|ls|hf|oem|mega|laptop|mobile|embedded|server|workstation|edition|with|max|design
    |ti|super|xtx?|gre|v2|[adhnq]|nano|nx|developer|kit                 # model
    |rtx|gtx|rx|pro|quadro|tensor|core|graphics|accelerator|generation  # brand
    |grace|superchip                                                    # with a CPU
    |grid|dc|vws|vf|mxgpu|mig|me|shared                                 # a part of one GPU
    """,
    re.VERBOSE,
)
# A generation's name counts only beside one of its own models: "A6000 Ada" is not the RTX A6000.
_GENERATIONS = {
    "kepler": "sm_3.",
    "maxwell": "sm_5.",
    "pascal": "sm_6.",
    "volta": "sm_7[02]",
    "turing": "sm_75",
    "ampere": "sm_8[067]",
    "ada": "sm_89",
    "lovelace": "sm_89",
    "hopper": "sm_90",
    "blackwell": "sm_1[012].",
}
# Variants with a number that would otherwise stand alone, where it could be a driver or a count
_NUMBERED_VARIANT = re.compile(
    r"""
    \b\d+\ gi?b\b                                  # 80 GB
    |\bpg\d+-\d+\b                                 # a board: A100-PG509-200
    |(?<=\w)(-\d\d?)?-(\d\d?|\d+(?:[abcq]|b4|cme))$  # a vGPU profile: A10-24, A100-7-40C
    """,
    re.VERBOSE,
)


def find_gpu(name: str, known: Sequence[Gpu]) -> Gpu | None:
    """By its architecture, or by the longest model whose words its name holds: "NVIDIA H100 80GB HBM3" is an H100."""
    arch = parse_arch(name)
    if arch is not None:
        return Gpu(arch, arch)
    words = model_words(name)
    fitting = [gpu for gpu in known if _holds(words, model_words(gpu.model))]
    return max(fitting, key=lambda gpu: len(model_words(gpu.model)), default=None)


def unexplained_words(name: str, gpu: Gpu, known: Sequence[Gpu]) -> list[str]:
    """Return the words and signs in a name that are neither this GPU's model nor one of its variants."""
    if parse_arch(name) is not None:
        return []

    # AMD has one name for two models that differ in nothing that is judged: "MI250X/MI250".
    alike = (other for other in known if (other.arch, other.line) == (gpu.arch, gpu.line))
    explained = {*model_words(gpu.model), *(other.model.lower() for other in alike)}
    explained.update(word for word, archs in _GENERATIONS.items() if re.fullmatch(archs, gpu.arch))

    text = _NUMBERED_VARIANT.sub(" ", name.lower())
    words = [
        word for word in model_words(text) if word not in explained and not _VARIANT.fullmatch(word)
    ]
    signs = re.findall(r"[^a-z0-9\s_./()+®™-]+|\+(?!me)", text)
    return [sign for sign in signs if sign not in gpu.model.lower()] + words


def parse_arch(name: str) -> str | None:
    """Return sm_NN or gfxNNN if the name is an architecture in one of its spellings."""
    arch = re.sub(r"^(?:sm|compute)[_ -]?(\d+)\.?(\d)[af]?$", r"sm_\1\2", name.strip().lower())
    arch = re.sub(r"^(\d\d?)\.(\d)$", r"sm_\1\2", arch)  # a compute capability
    return arch if _ARCH.fullmatch(arch) else None


@functools.cache
def model_words(name: str) -> tuple[str, ...]:
    """Return the words of a name in lower case, without those of its vendor."""
    spaced = re.sub(r"\b(rtx|gtx|rx)(?=\d|a\d)", r"\1 ", name.lower())
    return tuple(word for word in re.findall("[a-z0-9]+", spaced) if not _FILLER.fullmatch(word))


def _holds(words: Sequence[str], model: Sequence[str]) -> bool:
    """ "A6000" and "4090" stand for their RTX, but "RTX 6000" alone is two different GPUs."""
    short = model[1:] if model[0] in ("rtx", "gtx", "rx") and len(model) == 2 else model
    return any(words[at : at + len(short)] == short for at in range(len(words)))
