"""The running engine: watch, judge, publish and alert, as one stream of changes."""
