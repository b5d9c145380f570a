"""Devices, their memory and their queues, behind one interface."""
