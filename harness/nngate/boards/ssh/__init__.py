"""SSH to a board. OpenSSH reads the settings, and paramiko is the transport."""
