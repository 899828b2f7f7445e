"""Recognises the name of a GPU, as people, vendors' tools and schedulers write it.

The words that may stand beside a model were checked against the product names in
NVIDIA/open-gpu-kernel-modules 595.45.04 (src/nvidia/generated/g_nv_name_released.h) and in libdrm's
amdgpu.ids.
"""

import functools
import re
from collections.abc import Sequence

from envcheck.core.subjects.device.gpus import Gpu

_ARCH = re.compile(r"sm_[1-9]\d{1,2}|gfx\d{1,2}[0-9a-f]{2}(:(xnack|sramecc)[+-])*")
# Other spellings of sm_90: sm90, sm_90a, compute_90, "sm 9.0"
_SM_SPELLING = re.compile(r"^(?:sm|compute)[_ -]?(\d+)\.?(\d)[af]?$")
_COMPUTE_CAPABILITY = re.compile(r"^(\d\d?)\.(\d)$")

_SERIES = ("rtx", "gtx", "rx")
# A series with no space before its model: rtx4090, rtxa6000
_UNSPACED_SERIES = re.compile(r"\b(rtx|gtx|rx)(?=\d|a\d)")
# Punctuation that no product name has. A plus belongs only to a MIG profile: 1g.10gb+me
_UNEXPECTED_SIGN = re.compile(r"[^a-z0-9\s_./()+®™-]+|\+(?!me)")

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
_ARCHS_BY_GENERATION = {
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
    """Return the GPU that a name stands for, or None.

    The name is an architecture, or else the longest known model whose words it holds wins:
    "NVIDIA H100 80GB HBM3" is an H100.
    """
    arch = parse_arch(name)
    if arch is not None:
        return Gpu(arch, arch)

    words = split_model_words(name)
    candidates = [gpu for gpu in known if _has_model(words, split_model_words(gpu.model))]
    return max(candidates, key=lambda gpu: len(split_model_words(gpu.model)), default=None)


def find_unexplained_words(name: str, gpu: Gpu, known: Sequence[Gpu]) -> list[str]:
    """Return the signs and words in a name that are neither this GPU's model nor a variant."""
    if parse_arch(name) is not None:
        return []

    text = _NUMBERED_VARIANT.sub(" ", name.lower())
    unexplained = [sign for sign in _UNEXPECTED_SIGN.findall(text) if sign not in gpu.model.lower()]

    expected_words = _list_expected_words(gpu, known)
    for word in split_model_words(text):
        if word not in expected_words and not _VARIANT.fullmatch(word):
            unexplained.append(word)

    return unexplained


def parse_arch(name: str) -> str | None:
    """Return sm_NN or gfxNNN if the name is an architecture in one of its spellings."""
    arch = _SM_SPELLING.sub(r"sm_\1\2", name.strip().lower())
    arch = _COMPUTE_CAPABILITY.sub(r"sm_\1\2", arch)
    return arch if _ARCH.fullmatch(arch) else None


@functools.cache
def split_model_words(name: str) -> tuple[str, ...]:
    """Return the words of a name in lower case, without those of its vendor."""
    spaced = _UNSPACED_SERIES.sub(r"\1 ", name.lower())
    words = re.findall("[a-z0-9]+", spaced)
    return tuple(word for word in words if not _FILLER.fullmatch(word))


def _list_expected_words(gpu: Gpu, known: Sequence[Gpu]) -> set[str]:
    """Return the words that may stand in a name of this GPU, apart from those for variants."""
    words = set(split_model_words(gpu.model))

    # AMD has one name for two models that differ in nothing that is judged: "MI250X/MI250".
    for other in known:
        if other.arch == gpu.arch and other.line == gpu.line:
            words.add(other.model.lower())

    for generation, arch_pattern in _ARCHS_BY_GENERATION.items():
        if re.fullmatch(arch_pattern, gpu.arch):
            words.add(generation)

    return words


def _has_model(words: Sequence[str], model: Sequence[str]) -> bool:
    """Return whether the words of a model stand in a row among `words`."""
    # "A6000" and "4090" stand for their RTX, but "RTX 6000" alone is two different GPUs.
    if model[0] in _SERIES and len(model) == 2:
        model = model[1:]

    return any(words[start : start + len(model)] == model for start in range(len(words)))
