"""The names that infra/azure/ gives to a stack's resources, so that a client need not ask for them."""


def table(stack: str) -> str:
    return f"{stack.replace('-', '')}state"


def queue(stack: str, name: str) -> str:
    return f"{stack}-{name}"


def poison_queue(stack: str, name: str) -> str:
    """The Functions host chooses this name."""
    return f"{queue(stack, name)}-poison"


def archive(stack: str) -> str:
    return f"{stack}-archive"


def large_messages(stack: str) -> str:
    return f"{stack}-messages"
