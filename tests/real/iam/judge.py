"""IAM's answers, from iam-simulate in a process of its own."""

import json
import subprocess
import threading
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Check(NamedTuple):
    """One question that a service puts to IAM. A call leads to one or more."""

    action: str
    resource: str
    context: tuple = ()  # Pairs of a condition key and its value, or a tuple of values.


class Judge:
    def __init__(self, account):
        self.account = account
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            ["node", Path(__file__).with_suffix(".cjs")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.types, self.allowing = cache(self.types), cache(self.allowing)

    def close(self):
        self._process.communicate()

    def define(self, name, statements):
        errors = self._ask("define", name=name, policy={"Version": "2012-10-17", "Statement": statements})
        assert errors == [], name

    def types(self, action):
        """What the Service Authorization Reference says of each type of resource that it is checked for."""
        service, _, name = action.partition(":")
        found = self._ask("types", service=service, action=name)
        assert found is not None, f"IAM has no action {action}; say in checks.py which one this call needs"
        return found

    def allowing(self, name, check):
        """The Sids of the statements that allow it. There is none if it is denied."""
        request = {
            "principal": f"arn:aws:iam::{self.account}:role/holder",
            "action": check.action,
            "resource": {"resource": check.resource, "accountId": self.account},
            "contextVariables": dict(check.context),
        }
        # As a new key has, which leaves the decision to IAM.
        root = {"AWS": f"arn:aws:iam::{self.account}:root"}
        statement = {"Effect": "Allow", "Principal": root, "Action": "kms:*", "Resource": "*"}
        key = {"resourcePolicy": {"Version": "2012-10-17", "Statement": [statement]}}
        if check.action == "sts:AssumeRole":  # Whom the role trusts is tested apart.
            statement["Action"] = check.action
        has_policy = ":kms:" in check.resource or check.action == "sts:AssumeRole"
        found = self._ask("evaluate", name=name, request=request, **key if has_policy else {})
        # It drops a key that AWS does not send for this action, so a condition on that could never hold.
        assert "errors" not in found and not found["ignored"], (check, found)
        return found["sids"]

    def _ask(self, question, **details):
        with self._lock:
            # AWS's public parameters have no account in their ARNs, and iam-simulate wants one.
            line = json.dumps({"question": question, **details}).replace("::parameter/", ":0:parameter/")
            print(line, file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())
