"""What a harness is started with: its program, environment, home, worktree and handoff."""
