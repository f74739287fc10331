"""The folder that `install_alias` puts on the path of the processes that it reaches."""
