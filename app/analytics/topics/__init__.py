"""Topics: clusters of recent questions, ranked by what fixing them would gain."""
