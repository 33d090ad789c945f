"""Runs an abtt job every night, for Airflow 3.

Set ABTT_JOB to the job file, and ABTT_COMMAND to the abtt executable if it is not on PATH. abtt
can live in an environment of its own.
"""

import os
import subprocess
from datetime import UTC, datetime, timedelta

from airflow.sdk import dag, task

try:
    from airflow.sdk.exceptions import AirflowFailException
except ImportError:  # Airflow 3.1 and earlier
    from airflow.exceptions import AirflowFailException

NOT_WORTH_RETRYING = {2, 65, 73}


@dag(
    dag_id="abtt",
    schedule="0 3 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
)
def pipeline() -> None:
    @task(retries=3, retry_delay=timedelta(minutes=5))
    def post_process() -> None:
        command = [
            os.environ.get("ABTT_COMMAND", "abtt"),
            "run",
            "--config",
            os.environ["ABTT_JOB"],
        ]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                for line in process.stdout or ():
                    print(line, end="")
            except BaseException:
                process.terminate()  # the task was stopped or timed out
                raise
        if process.returncode in NOT_WORTH_RETRYING:
            raise AirflowFailException(f"abtt exited with {process.returncode}")
        if process.returncode:
            raise RuntimeError(f"abtt exited with {process.returncode}; a retry resumes its work")

    post_process()


pipeline()
