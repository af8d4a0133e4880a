"""One module per command, named after it. Each defines `run_command(options) -> ExitStatus`."""
