"""Reports on ratings and conversations. docs/guides/dashboard.md defines each metric."""
