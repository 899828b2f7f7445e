"""What the job does once it sees a GPU."""
