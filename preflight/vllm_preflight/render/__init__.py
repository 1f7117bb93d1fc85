"""Reports and checks' pages, as text for people and for CI."""
