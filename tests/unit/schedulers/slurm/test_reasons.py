"""The reasons that we give Slurm's nodes, which every user can read."""

import pytest

from nodetide.schedulers.slurm.controller import reason


@pytest.mark.parametrize(
    "account",
    [
        "arn:aws:sts::111122223333:assumed-role/burst/create",
        "111122223333",
        "/subscriptions/00000000-1111-2222-3333-444444444444/resourceGroups/hpc",
        "00000000-1111-2222-3333-44444444444a",
        "projects/physics-4711/global/images/worker",
    ],
)
def test_a_reason_does_not_name_the_cloud_account(account):
    said = reason(f"{account} may not launch i-111122223333 from ami-0a1b2c3d4e5f60718")
    assert said == "nodetide: (hidden) may not launch i-111122223333 from ami-0a1b2c3d4e5f60718"
