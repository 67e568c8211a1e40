"""Maloof and Michalski's AQ11 with partial memory."""
