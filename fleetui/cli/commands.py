"""Every command: where it is defined, and its line in `--help`.

`module:function` names a function in this package that takes the command's parser, adds its
arguments, and sets `run`, a function of the context and the arguments that returns the exit code.
"""

COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "look": {
        "ls": ("listing:ls", "list every session, most urgent first"),
        "show": ("show:show", "one session, with the evidence for its verdict"),
        "log": ("log:log", "print a conversation"),
        "search": ("search:search", "find sessions by what was said in them"),
        "events": ("events:events", "mirror failures, runs and actions, oldest first"),
        "report": ("report:report", "an incident report: outages, sessions hit, what is open"),
        "wait": ("wait:wait", "block until a session is in a state"),
        "check": ("listing:check", "exit 1 if there is any alarm"),
        "hosts": ("hosts:hosts", "the hosts of the fleet"),
    },
    "launch": {
        "new": ("launch:new", "start a new session"),
        "resume": ("launch:resume", "resume a session"),
        "continue": ("launch:continue_", "resume this folder's latest session"),
        "fork": ("launch:fork", "start a new session with another's history"),
        "restart": ("launch:restart", "stop a session's run, and resume it"),
        "switch": ("launch:switch", "hand a session's work to another harness"),
        "move": ("move:move", "move a session to another host"),
        "recover": ("recover:recover", "restart the runs that a crash or a reboot ended"),
    },
    "terminal": {
        "attach": ("terminal:attach", "take over an agent's terminal"),
        "peek": ("terminal:peek", "print an agent's screen"),
        "send": ("terminal:send", "type a reply to an agent"),
        "approve": ("answer:approve", "approve what an agent asks to do, this once"),
        "deny": ("answer:deny", "refuse what an agent asks to do"),
        "interrupt": ("answer:interrupt", "end an agent's turn, and leave it running"),
        "stop": ("terminal:stop", "end an agent's run"),
    },
    "close": {
        "finish": ("closing:finish", "stop a ticket's agent, remove its worktree, archive it"),
        "archive": ("closing:archive", "put a session's row away"),
        "rename": ("closing:rename", "give a session a title"),
        "assign": ("closing:assign", "give a session a ticket"),
    },
    "keep": {
        "mirror": ("mirror:mirror", "sync, repair, restore, rm and prune stored copies"),
        "ack": ("acknowledge:ack", "accept a loss or an alert, so that it stops sounding"),
        "node": ("node:node", "watch, rescue, publish and alert without a screen"),
    },
    "set up": {
        "demo": ("demo:demo", "the dashboard on simulated agents"),
        "doctor": ("doctor:doctor", "check homes, CLIs, logins, the store and watch limits"),
        "config": ("config:config", "the settings in force, and where each came from"),
        "completion": ("completion:completion", "print a shell's completion script"),
    },
}
HIDDEN = {"relay": ("relay:relay", "the far end of an action over ssh")}
DASHBOARD = "dashboard:dashboard"
