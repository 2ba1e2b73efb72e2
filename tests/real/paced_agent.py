"""The `nodetide` command, with an agent that begins each round as soon as its last report has been applied.

So a test can give it a long --interval, and still not wait. With a short one, a busy machine falls behind the
reports, and the stack takes the agent for silent.
"""

import time

from nodetide import Client, cli
from nodetide.schedulers import service

SHORTEST_ROUND = 1.5
LONGEST_WAIT = 15  # A report that does not count is never applied.


def serve_paced(one_round, _interval, rest, serve=service.serve):
    client = Client()

    def heard():
        return [agent.heard_at for agent in client.agents()]

    def paced():
        before = heard()
        one_round()
        give_up = time.monotonic() + LONGEST_WAIT
        while heard() == before and time.monotonic() < give_up:
            time.sleep(0.5)

    serve(paced, SHORTEST_ROUND, rest)


if __name__ == "__main__":
    service.serve = serve_paced
    cli.main()
