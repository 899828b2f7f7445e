"""One harness for each parser that is our own, for tests/rootfs/test_fuzz.py and for `nox -s fuzz`.

A harness takes bytes and reads all that the product would. It may raise only the errors with which
its parser refuses input, and asserts what else must hold. To add one, write a function under
`@harness` in a module here.
"""


def harnesses():
    """Imported late, since atheris instruments a module only as it is imported."""
    from tests.fuzz import binaries, documents, harness, images, texts  # noqa: F401

    return harness.HARNESSES
