"""The record of a study, its tables and its saved format."""
