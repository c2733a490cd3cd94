"""The same work in other tools. A program here runs by its path, so it imports no harness."""
