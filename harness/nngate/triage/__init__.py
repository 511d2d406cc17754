"""From a failure to its cause: inspect, reduce, the error by layer, and bisect."""
