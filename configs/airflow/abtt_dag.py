"""Runs an abtt job every night, for Airflow 3.

Set ABTT_JOB to the job file, and ABTT_COMMAND to the abtt executable if it is not on PATH. abtt
can live in an environment of its own.
"""

import os
import subprocess
from datetime import UTC, datetime, timedelta

from airflow.sdk import BaseOperator, Context, dag

try:
    from airflow.sdk.exceptions import AirflowFailException
except ImportError:  # Airflow 3.1 and earlier
    from airflow.exceptions import AirflowFailException

NOT_WORTH_RETRYING = {2, 65, 73}


class AbttOperator(BaseOperator):
    """An operator, since Airflow tells of a stop through `on_kill`, which a @task lacks."""

    _process: subprocess.Popen[str] | None = None

    def execute(self, context: Context) -> None:
        executable = os.environ.get("ABTT_COMMAND", "abtt")
        with subprocess.Popen(
            [executable, "run", "--config", os.environ["ABTT_JOB"]],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # Airflow may signal the task's whole group, and a second signal ends abtt untidily.
            start_new_session=True,
        ) as process:
            self._process = process
            try:
                for line in process.stdout or ():
                    print(line, end="", flush=True)
            except BaseException:
                process.terminate()  # the task timed out or was interrupted
                raise
        if process.returncode in NOT_WORTH_RETRYING:
            raise AirflowFailException(f"abtt exited with {process.returncode}")
        if process.returncode:
            raise RuntimeError(f"abtt exited with {process.returncode}; a retry resumes its work")

    def on_kill(self) -> None:
        if self._process:
            self._process.terminate()


@dag(
    dag_id="abtt",
    schedule="0 3 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
)
def pipeline() -> None:
    AbttOperator(task_id="post_process", retries=3, retry_delay=timedelta(minutes=5))


pipeline()
