"""The results so far: a file with a line of JSON for the start of each job, and one for its end."""

import faulthandler
import json
import os
import sys
from collections import Counter
from pathlib import Path

MOST_STARTS = 2
"""A job that has started this often and never ended has crashed or hung. Once may be the time limit of the run."""
SPOILT = 75
"""The status of a worker that must be started again, because a failed kernel has made its device unusable."""


class Journal:
    def __init__(self, path):
        self.path = Path(path)

    def _append(self, **record):
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def results(self):
        """By job. One that has crashed counts as failed."""
        lines = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        records = [json.loads(line) for line in lines]
        starts = Counter(record["job"] for record in records if "outcome" not in record)
        crashed = [job for job, count in starts.items() if count >= MOST_STARTS]
        results = {job: {"job": job, "outcome": "failed", "detail": "it crashed or hung"} for job in crashed}
        return results | {record["job"]: record for record in records if "outcome" in record}

    def forget_failures(self):
        kept = [record for record in self.results().values() if record["outcome"] != "failed"]
        self.path.write_text("".join(json.dumps(record) + "\n" for record in kept), encoding="utf-8")

    def start(self, job, seconds):
        """The process ends, with a traceback, unless the job does within that time."""
        self._append(job=job)
        faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__)

    def end(self, job, outcome, detail=""):
        import torch

        faulthandler.cancel_dump_traceback_later()
        self._append(job=job, outcome=outcome, detail=detail)
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
        except RuntimeError:
            os._exit(SPOILT)
