"""The devices and launch settings of the machine on which the job runs."""
