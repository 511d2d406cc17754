"""Boards: connecting over SSH or ADB, leasing, monitoring and recovery."""
