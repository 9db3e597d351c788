"""All that a person can do, from a key, a command or another host.

`operators` chooses the host, `local` acts on this one and `remote` asks another, and `obstacles`
says why an action is not possible.
"""
