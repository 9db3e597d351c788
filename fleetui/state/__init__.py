"""What fleetui must remember, and the settings that say where."""
