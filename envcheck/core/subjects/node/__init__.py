"""The devices and launch settings of the machine."""
