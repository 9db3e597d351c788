# For a scrape job called "fleetui" that lists every node. docs/alerts.md has the runbook.
groups:
  - name: fleetui
    rules:
      - alert: FleetuiTurnsLost
        expr: sum by (instance) (fleetui_incidents{kind="lost"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Sessions on {{ $labels.instance }} have entries that are in no copy"}
      - alert: FleetuiTurnsInDanger
        expr: sum by (instance, kind) (fleetui_incidents{kind=~"dropped|diverged|at_risk"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} sessions on {{ $labels.instance }}: {{ $labels.kind }}"}
      - alert: FleetuiAgentsStuck
        expr: sum by (instance, kind) (fleetui_incidents{kind=~"waiting|failed|stalled|limited|crashed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} agents on {{ $labels.instance }}: {{ $labels.kind }}"}
      - alert: FleetuiAgentsRunningAway
        expr: sum by (instance, kind) (fleetui_incidents{kind=~"loop|budget|quota"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} agents on {{ $labels.instance }}: {{ $labels.kind }}"}
      - alert: FleetuiOverHourlyBudget
        expr: max(fleetui_over_hourly_budget) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The fleet has spent more in the last hour than its budget"}
      - alert: FleetuiStoreDown
        expr: count(fleetui_store_up == 0) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The session store does not answer {{ $value }} nodes"}
      - alert: FleetuiFleetDown
        expr: count(fleetui_fleet_up == 0) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The fleet's server does not answer {{ $value }} nodes"}
      - alert: FleetuiHostSilent
        expr: max(fleetui_silent_hosts) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} hosts have stopped their heartbeat"}
      - alert: FleetuiNodeDown
        expr: up{job="fleetui"} == 0 or fleetui_watch_age_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Nothing is watching or rescuing on {{ $labels.instance }}"}
