"""`doctor` on a deployed stack, whose alarms somebody must hear."""

from dataclasses import replace

import pytest
from moto.sns.models import sns_backends

from nodetide.backends.azure import alarms as action_group
from nodetide.model.errors import Unavailable
from tests.contract.azure_vm.test_signing_in import site as site
from tests.scenarios.acting.support import stack as stack
from tests.support.cloud import cloud as cloud
from tests.unit.cli.support import nodetide


def checked():
    result = nodetide("doctor", "--json")
    [check] = [check for check in result.json["checks"] if check["check"] == "alarms"]
    return result.code, f"{check['state']}: {check['found']} -> {check['mend']}"


@pytest.mark.slow
def test_doctor_fails_until_a_subscription_is_confirmed_and_warns_if_it_cannot_tell(stack):
    sns = stack.cloud.client("sns")
    topic = sns.create_topic(Name="alarms")["TopicArn"]
    stack.deployment.runtime.settings = replace(stack.settings, alarms=topic)
    code, said = checked()
    assert code == 1 and f"{topic} has no recipient" in said and "AlarmEmail" in said

    arn = sns.subscribe(TopicArn=topic, Protocol="email", Endpoint="ops@example.com")["SubscriptionArn"]
    subscription = sns_backends[topic.split(":")[4]]["us-east-1"].subscriptions[arn]
    subscription.arn = "PendingConfirmation"  # As SNS lists it. moto asks nobody to confirm.
    code, said = checked()
    assert code == 1 and "1 unconfirmed" in said and "follow the link" in said
    subscription.arn = arn
    assert checked() == (0, "ok: they go to 1 recipient -> None")

    stack.cloud.inject("ListSubscriptionsByTopic", status=403, code="AuthorizationError")
    code, said = checked()
    assert code == 0 and said.startswith("warning") and "AuthorizationError" in said

    sns.delete_topic(TopicArn=topic)
    assert checked()[0] == 1


def test_on_azure_only_a_receiver_that_is_enabled_in_a_group_that_is_enabled_counts(site):
    give_tokens, replies = site.arm.before, []
    site.arm.before = lambda call: give_tokens(call) or replies.pop()

    def counts(status, **properties):
        replies.append((status, {"properties": properties}))
        found = action_group.recipients(f"{site.arm.endpoint}/providers/Microsoft.Insights/actionGroups/s")
        return found.active, found.inactive

    mail = [{"status": "Enabled"}, {"status": "Disabled"}]
    assert counts(200, enabled=True, emailReceivers=mail, smsReceivers=None) == (1, 1)
    assert counts(200, enabled=True, emailReceivers=[], webhookReceivers=[{"name": "pager"}]) == (1, 0)
    assert counts(200, enabled=False, emailReceivers=mail) == (0, 2)
    assert counts(200, enabled=True, emailReceivers=[]) == counts(404) == (0, 0)
    with pytest.raises(Unavailable, match=r"cannot read the action group s: .*Forbidden"):
        counts(403)
    assert {one["resource"] for one in site.sign_ins} == {site.arm.endpoint}
