"""What the tasks on a table share."""
