"""From a recipe to its data, its model and the size of the job."""
