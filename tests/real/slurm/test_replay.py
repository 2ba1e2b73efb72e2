"""What a real `sacct` prints, in each of its layouts, is a trace."""

from nodetide.reporting.replay import sacct
from nodetide.reporting.replay.traces import read_trace
from tests.real.slurm.accounting import AccountedCluster
from tests.real.slurm.test_job_runs import TEMPLATES, submit

FIELDS = "JobID,JobName,Partition,Submit,Start,End,Elapsed,NNodes,AllocCPUS,ReqMem,State"


def test_each_layout_of_sacct_gives_the_jobs_that_ran(tmp_path):
    with AccountedCluster(tmp_path, TEMPLATES) as slurm:
        submit(slurm, "-pbig", "-N2", "-n2", "-c8", "--mem=1G", "-Jwide|one", seconds=2)
        submit(slurm, "-pbig", "-c2", "--mem-per-cpu=100", "--array=1-2", seconds=2)

        def sizes(command):
            (file := tmp_path / "trace").write_text(printed := slurm.run("sh", "-c", command) + "\n")
            print(printed)
            trace = read_trace(file)
            assert "UNREADABLE" not in [why.name for why in trace.omissions]
            return sorted((job.cores, job.memory_mb, job.machines) for job in trace.jobs)

        slurm.until(
            lambda: slurm.run("sacct", "-nXo", "State").count("COMPLETED") == 3, "the jobs have ended"
        )
        layouts = (f"sacct {flag} --format {FIELDS}" for flag in ("--parsable2", "--parsable", ""))
        for command in (sacct.COMMAND, *layouts):
            assert sizes(command) == [(2, 200, 1), (2, 200, 1), (16, 2048, 2)], command
