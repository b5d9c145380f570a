"""The backends, which provide devices, their memory and their queues behind one interface."""
