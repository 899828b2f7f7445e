"""Everything that the collector learns about a target, and all that rules may use.

Facts are stored in reports, so a field is never renamed or removed, and a new one has a default.
Paths are the target's own. What could not be looked at is recorded as a `Gap`, never as absent.
"""
