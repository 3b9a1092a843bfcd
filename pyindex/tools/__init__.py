"""The benchmarking tool and the command line."""
