"""From the paths that a user gives to the images that they mean."""
