"""One launch, or many tasks, on several devices."""
