"""How a host starts its containers, where that differs from what the image says."""

from dataclasses import dataclass, field

from envcheck.fingerprint import fingerprint_of


@dataclass(frozen=True)
class HostSetup:
    """The user, file system and variables that a host gives a job. The default changes nothing."""

    user: str = ""  # in place of the image's USER
    read_only: bool = False  # only /tmp and /dev/shm can be written
    env: dict[str, str] = field(default_factory=dict)  # over the image's own

    @property
    def fingerprint(self) -> str:
        """A hash that stands for it in the facts, as `env` may hold a secret. "" is the default."""
        if self == HostSetup():
            return ""

        return fingerprint_of([self.user, self.read_only, self.env])
