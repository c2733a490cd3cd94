"""Folder layouts, speakers, pairs, splits, label files and synthetic voices."""
