"""What scripts/wheel does once the wheel is built: bundle the tool's libraries, and check that."""
