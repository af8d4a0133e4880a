"""Arguments, printing and exit statuses."""
