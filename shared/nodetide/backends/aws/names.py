"""The names that template.yaml gives to a stack's resources, so that a client need not ask for them."""


def table(stack: str) -> str:
    return f"{stack}-state"


def queue(stack: str, name: str) -> str:
    return f"{stack}-{name}"


def dead_letter_queue(stack: str, name: str) -> str:
    return f"{stack}-{name}-dead"


def bucket(stack: str, account: str, region: str) -> str:
    return f"{stack}-{account}-{region}"
