"""The machine that a launch is judged for: its packages, devices and host."""
