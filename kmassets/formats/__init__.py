"""Readers and writers of other tools' files, with one module for each format."""
