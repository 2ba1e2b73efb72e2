"""Adding an agent's news of jobs to its scheduler's journal."""

from nodetide import plugins
from nodetide.model.errors import BadInput
from nodetide.model.messages import JobNews
from nodetide.rules.jobs import looks
from nodetide.workflows import job_records
from nodetide.workflows.context import Context
from nodetide.workflows.writing import retrying


def take_news(ctx: Context, news: JobNews) -> None:
    """However late it is, and whichever agent leads by now: it may be all that is left of a short job."""
    if not plugins.traits(news.scheduler).has_agent or news.part >= news.parts:
        raise BadInput(f"part {news.part} of {news.parts} of the jobs of {news.scheduler} cannot be")
    jobs = {run.job for run in news.runs} | {job for job, _ in news.gone}

    def once() -> None:
        ctx.check_time()
        if batch := looks.batch(job_records.from_copies(ctx.store, news.scheduler, jobs), news, ctx.now()):
            ctx.store.write([batch])

    retrying(once, ctx.back_off)
