"""A user's own tests, for several targets."""

OWN_TESTS = """
def test_facts(facts, envcheck_target):
    assert facts.system.hostname.startswith(envcheck_target.removeprefix("slurm://"))

def test_command(envcheck_run, envcheck_target):
    assert envcheck_run(["hostname"]).stdout == envcheck_target
"""
