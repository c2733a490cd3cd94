"""A module for each command's page, named after the command. Each has `page(result)`."""
