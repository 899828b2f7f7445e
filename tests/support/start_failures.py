"""Ways to break a Python at its start."""

CODECS = "/usr/lib/python3.11/encodings/__init__.py"
DAMAGED = "raise SystemError('damaged')"
CRASHES_ON_LOAD = "__attribute__((constructor)) static void crash(void) { *(volatile int *)0 = 0; }"
