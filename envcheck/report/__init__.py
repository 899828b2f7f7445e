"""Shows a report on a terminal, or as JUnit, Markdown or HTML. Nothing here decides a verdict."""
