"""What people do with other tools today, done with the workbench."""
