"""Imports that do what a sandbox must allow."""

LOOKS_ITSELF_UP = """
import socket
for name in ("localhost", socket.gethostname(), socket.getfqdn()):
    socket.socket().bind((socket.gethostbyname(name), 0))
"""
WRITES_AT_HOME = """
import os
for place in (os.environ["HOME"] + "/.cache/tool", "/tmp", "/var/tmp", "/dev/shm"):
    os.makedirs(place + "/new/below")
"""
