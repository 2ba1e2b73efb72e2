"""What Slurm's and HTCondor's commands print for a large cluster in which each host runs one job."""

import json
import re
from pathlib import Path

CAPTURED = Path(__file__).parents[2] / "unit/schedulers"
SCHEDD = "head.test.invalid"
FIRST_JOB = 5_000_000


def slurm(hosts, template, began, now, folder):
    """By a word of the command. `began` has the start of each host's job, and QUOTE is for squeue's."""
    record = (CAPTURED / "slurm/captured/24.11/nodes.txt").read_text().split("\n\n")[0] + "\n\n"
    record = re.sub(r"State=\S+", "State=ALLOCATED+CLOUD", record).replace(
        "nodetide-gpu", f"nodetide-{template}"
    )
    nodes, holding, begun, live = [], [], [], []
    for job, (host, since) in enumerate(zip(hosts, began, strict=True), FIRST_JOB):
        nodes.append(record.replace("NodeAddr=gpu-1", f"NodeAddr={host.address}").replace("gpu-1", host.id))
        tres, account = "cpu=4,mem=8G,node=1,billing=4|QUOTEN/AQUOTE|QUOTEN/AQUOTE", f"QUOTEg{job % 10}QUOTE"
        size = f"{host.id}|{tres}|QUOTEN/AQUOTE|1"
        holding.append(f"{size}|{account}|\n")
        begun.append(f"{size}|{job}|{job}|RUNNING|{since}|{since}|NONE|INVALID|0|u{job % 50}|{account}|\n")
        live.append(
            f"{job}|{job}|RUNNING|{since}|NONE|{host.id}||1|{template}|1|{tres}|None|{account}|{since}|(null)"
            "|comment=(null)|end\n"
        )
    return {
        "show node": "".join(nodes),
        "COMPLETING,CONFIGURING": "".join(holding),
        "TimeUsed": "".join(begun),
        "admin_comment": "".join(live),
        "show config": f"ResumeTimeout = 36000 sec\nStateSaveLocation = {folder}\n",
        "sdiag": f"sdiag output at Fri Jan 15 08:00:00 2027 ({now:.0f})\n",
    }


def htcondor(hosts, template, began, now, _folder):
    ads = json.loads((CAPTURED / "htcondor/captured/slots.json").read_text())
    pair = json.dumps([ad for ad in ads if ad["Machine"] == "busy.test.invalid"][:2], indent=2)[1:-1]
    slots, jobs = [], []
    for job, (host, since) in enumerate(zip(hosts, began, strict=True), FIRST_JOB):
        address = ".".join(re.findall("[0-9]+", host.name)[:4])
        slots.append(pair.replace("busy.test.invalid", host.name).replace("127.0.0.1", address))
        jobs.append(
            {
                "ClusterId": job,
                "ProcId": 0,
                "GlobalJobId": f"{SCHEDD}#{job}.0#{since}",
                "JobStatus": 2,
                "Owner": f"u{job % 50}",
                "AcctGroup": f"g{job % 10}",
                "RequestCpus": 3,
                "QDate": since,
                "RemoteHost": f"slot1_1@{host.name}",
                "JobCurrentStartDate": since,
                "PublicClaimId": f"<{address}:9618?addrs={address}-9618>#1798185660#1#...",
            }
        )
    return {
        "NumShadowStarts >= 3": "",
        "-schedd": json.dumps([{"Name": SCHEDD}]),
        "TotalSlotCpus": f"[{','.join(slots)}]",
        "member(JobStatus, {2, 6, 7})": json.dumps(jobs, indent=2),
    }


def player(outputs):
    """In the place of `commands.run`. Any other command prints nothing."""

    def run(command, **_):
        line = " ".join(command)
        text = next((text for word, text in outputs.items() if word in line), "")
        quote = re.search("x[0-9a-f]{12}", line)
        return text.replace("QUOTE", quote[0]) if quote else text

    return run
