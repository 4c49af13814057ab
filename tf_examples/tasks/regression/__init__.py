"""Any model from inputs to targets, on data from Python. A user's own Task takes its data from here too."""
