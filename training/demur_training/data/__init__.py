"""From a user's data set to encoded examples, split three ways."""
