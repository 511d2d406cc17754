pytest_plugins = ["nngate.plugin"]
