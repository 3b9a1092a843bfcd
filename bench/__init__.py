"""pyindex's benchmark: `python -m bench`. The timer is `pyindex.tools.timer`."""
