"""What a pass found that needs a person. Any field above zero raises an alarm."""

from nodetide.model.record import Value


class Health(Value, frozen=True, kw_only=True):
    stuck_terminations: int = 0
    latched_brakes: int = 0
    open_breakers: int = 0  # With the templates that are not offered because they cannot be launched.
    blocked_claims: int = 0  # Nodes that would be ended, but for an events queue that may hold their claim.
    strays: int = 0
    silent_agents: int = 0
    held_machines: int = 0  # They bill and take no work, and a job or their scheduler keeps them from ending.
    impaired_machines: int = 0  # They run, and fail the cloud's checks or are to be retired by it.
    # Nothing limits their life and nobody has been heard to want them, or their budget is spent.
    unattended_machines: int = 0
    budget_alerts: int = 0  # Budgets that have just reached a threshold of their alertAt.
    unreadable_records: int = 0
    lost_table: int = 0  # 1 from when a lost table is noticed until terminations are resumed.
    paused_terminations: int = 0  # Templates, or the stack, so paused. The alarm waits for an hour of it.
    failures: int = 0  # Listings, and steps of the pass, that failed.
