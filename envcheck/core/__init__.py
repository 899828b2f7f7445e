"""The part of envcheck that is sent to the target and runs there.

It needs only Python 3.7 and the standard library, and imports nothing from the rest of envcheck.
"""
