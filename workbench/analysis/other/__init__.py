"""The analyses of a row that is another model, whose graph is lined up with the study's."""
