# Prometheus's alert rules for `nodetide metrics`.
#
# While the table cannot be read, the stack's series are absent. last_over_time keeps a short gap from
# clearing an alert, and `max by` makes one alert of what two exporters say.
# No command holds a template's name, which a shell might misread. `doctor` prints those commands, quoted.
groups:
  - name: nodetide
    rules:
      - alert: NodetideExporterDown
        expr: up{job="nodetide"} == 0 or on () absent(nodetide_read_success)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus gets nothing from nodetide metrics, so no other alert can fire.
          command: systemctl status nodetide-metrics

      - alert: NodetideReadFailing
        expr: max by (stack) (nodetide_read_success) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The table of {{ $labels.stack }} cannot be read, so no other alert can fire.
          command: journalctl --unit nodetide-metrics --lines 20

      - alert: NodetideNoPass
        expr: max by (stack) (last_over_time(nodetide_pass_late[10m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No pass runs on {{ $labels.stack }}, so no deadline is enforced and no loss is noticed.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideAgentSilent
        expr: max by (stack, scheduler) (last_over_time(nodetide_agent_silent[10m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.scheduler }} agent does not report, so its machines are neither added nor drained.
          command: journalctl --unit nodetide-agent@{{ $labels.scheduler }} --lines 20

      - alert: NodetideProviderUnreachable
        expr: max by (stack, provider) (last_over_time(nodetide_provider_unreachable[10m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Passes cannot list the machines of provider {{ $labels.provider }}.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideTableLost
        expr: max by (stack) (last_over_time(nodetide_table_lost[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The table of {{ $labels.stack }} was lost, and its terminations are paused.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideStuckTerminations
        expr: max by (stack, template) (last_over_time(nodetide_troubled_machines{trouble="stuck"}[10m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Machines of template {{ $labels.template }} will not end, and are still billed.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideBrakeLatched
        expr: max by (stack, template) (last_over_time(nodetide_brake_latched[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Too many machines of template {{ $labels.template }} look dead at once, so none is ended.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideBreakerOpen
        expr: max by (stack, template) (last_over_time(nodetide_breaker_open[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Launches of template {{ $labels.template }} have stopped, since its machines do not boot or join.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideTemplateUnusable
        expr: max by (stack, template) (last_over_time(nodetide_template_unusable[10m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Template {{ $labels.template }} has no way to get a machine.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideMachinesUnused
        expr: >-
          max by (stack, template, trouble) (
            last_over_time(nodetide_troubled_machines{trouble=~"held|stray|untagged|unattended|blocked"}[10m])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Machines of template {{ $labels.template }} are {{ $labels.trouble }}, and may be billed for nothing.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideMachinesImpaired
        expr: >-
          max by (stack, template, trouble) (
            last_over_time(nodetide_troubled_machines{trouble=~"impaired|cloud_retirement"}[10m])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cloud finds fault with machines of template {{ $labels.template }}, or will retire them.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideMachinesFailing
        expr: >-
          sum by (stack, template) (max by (stack, template, reason) (
            last_over_time(nodetide_recently_lost_machines{reason!="spot_reclaimed"}[10m])
          )) >= 5
        labels: {severity: warning}
        annotations:
          summary: Template {{ $labels.template }} has lost {{ $value }} machines in the last hour.
          command: nodetide top --once --stack {{ $labels.stack }}

      - alert: NodetideRequestWaiting
        expr: max by (stack, template) (last_over_time(nodetide_oldest_request_age_seconds[10m])) > 3600
        labels: {severity: warning}
        annotations:
          summary: A request to {{ $labels.stack }} has waited for {{ $value | humanizeDuration }}.
          command: nodetide top --once --stack {{ $labels.stack }}

      - alert: NodetideShortage
        expr: max by (stack, template) (max_over_time(nodetide_shortage[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The cloud keeps having too few machines for template {{ $labels.template }}.
          command: nodetide top --once --stack {{ $labels.stack }}

      - alert: NodetideJobsCannotRun
        expr: max by (stack, scheduler) (last_over_time(nodetide_waiting_jobs_by_cause{cause=~"unfit|stalled"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs of {{ $labels.scheduler }} fit no template, or do not start on its machines.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideBudgetAlert
        expr: max by (stack, budget) (last_over_time(nodetide_budget_alert_percent[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Budget {{ $labels.budget }} has reached {{ $value }}% of its limit.
          command: nodetide budgets --stack {{ $labels.stack }}

      - alert: NodetideBudgetRefuses
        expr: max by (stack, budget, state) (last_over_time(nodetide_budget_state{state=~"full|spent|uncounted"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Budget {{ $labels.budget }} is {{ $labels.state }}, and cannot pay for another machine.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideOverBudget
        expr: max by (stack, template) (last_over_time(nodetide_troubled_machines{trouble="over_budget"}[10m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Machines of template {{ $labels.template }} run on although their budget is spent.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideRolloutStalled
        expr: max by (stack, template) (last_over_time(nodetide_rollout_stalled[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The outdated machines of template {{ $labels.template }} have waited a day to be replaced.
          command: nodetide top --once --stack {{ $labels.stack }}

      - alert: NodetideTerminationsPaused
        expr: max by (stack) (last_over_time(nodetide_paused{what="terminations"}[10m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Terminations on {{ $labels.stack }} have been paused for an hour, so idle machines are still billed.
          command: nodetide doctor --stack {{ $labels.stack }}

      - alert: NodetideUnreadableRecords
        expr: max by (stack) (last_over_time(nodetide_unreadable_records[10m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The table of {{ $labels.stack }} has records that are garbled, or of a newer release.
          command: nodetide doctor --stack {{ $labels.stack }}
