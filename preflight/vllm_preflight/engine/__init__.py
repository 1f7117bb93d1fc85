"""From a launch and a target to a report: the facts, and the running of checks on them."""
