"""Compilers and headers that frameworks use at run time."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tool:
    user: str  # triton, jax or tensorflow
    name: str  # compiler, Python.h, ptxas or libdevice
    path: str | None
    searched: tuple[str, ...] = ()
    error: str = ""  # why it did not work when it was really tried


@dataclass(frozen=True)
class Tools:
    found: tuple[Tool, ...] = ()
    compiler_libstdcxx: str = ""  # the newest GLIBCXX that the C++ compiler links against
    triton_links_libcuda: bool = False  # by -lcuda, which needs the unversioned libcuda.so
