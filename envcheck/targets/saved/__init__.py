"""Facts and reports that an earlier run saved."""
