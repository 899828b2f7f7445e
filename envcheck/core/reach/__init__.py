"""Works out which of the installed packages and programs the job reaches."""
