"""`envcheck diff`: what changed between two targets."""
