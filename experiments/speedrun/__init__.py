"""The speedrun's studies. docs/speedrun.md has the rules and the results."""
