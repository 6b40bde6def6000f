"""Joining trained models into one."""
