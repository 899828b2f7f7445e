"""What is known about vendors and frameworks, as data. Each table names its source and date."""
