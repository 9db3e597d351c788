"""A fleet of simulated agents in a temporary folder. Everything that watches it is the real thing.

with open_demo() as demo:
    run_dashboard(demo.context())
"""
