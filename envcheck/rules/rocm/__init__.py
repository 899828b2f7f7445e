"""Rules about AMD GPUs: code for each host's gfx target, the driver, and the amdsmi binding."""
