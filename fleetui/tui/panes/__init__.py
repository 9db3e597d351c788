"""The panes under the list, each about the session at the cursor."""
