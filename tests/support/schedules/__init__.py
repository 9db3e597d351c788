"""Seeded schedules of requests and faults on one session, judged by what the real CLI is shown."""
