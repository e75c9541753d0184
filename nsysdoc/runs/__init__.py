"""The loops that join reasoning to the host. They report progress through callbacks and never print."""
