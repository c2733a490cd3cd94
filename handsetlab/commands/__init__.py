"""One thin module for each group of commands: parse, compute, draw, print."""
