"""Shows a Report: on a terminal, as JSON, as an HTML page, and as JUnit XML."""
