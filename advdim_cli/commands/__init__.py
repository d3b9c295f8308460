"""One module a subcommand: options in, one library call, result out. Heavy imports wait until a command runs."""
