"""Real database servers, each in a temporary folder and on a loopback port of its own."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from secrets import token_hex
from typing import Any, Self

from sqlalchemy import create_engine
from sqlalchemy.exc import OperationalError

from harness.waiting import free_port, wait_for
from jobroll_admin.db.connect import parse_url

IS_ROOT = os.geteuid() == 0


class MissingProgram(Exception):
    pass


def find_program(name: str, *folders: Path | str) -> str:
    search = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    if found := shutil.which(name, path=search):
        return found
    raise MissingProgram(f"{name} is not installed")


class Server:
    """`durable` keeps the server's default settings; otherwise it does not wait for the disk."""

    run_as: dict[str, Any] = {}  # noqa: RUF012
    stop_signal = signal.SIGTERM

    def __init__(self, *options: str, durable: bool = False) -> None:
        self.options = options
        self.durable = durable
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="jobroll-db-"))
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            if self.run_as:
                shutil.chown(self.folder, self.run_as["user"])
            subprocess.run(self._install(), check=True, capture_output=True, **self._options())
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*self._serve(), *self.options], stdout=log, stderr=log, **self._options()
            )
        wait_for(self._answers, f"the server in {self.folder}", 120)

    def stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)
            self.process = None

    def create_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"jobroll_{token_hex(4)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, statement: str) -> None:
        engine = create_engine(parse_url(self.url()), isolation_level="AUTOCOMMIT")
        try:
            with engine.connect() as conn:
                conn.exec_driver_sql(statement)
        finally:
            engine.dispose()

    def url(self, name: str = "") -> str:
        raise NotImplementedError

    def _install(self) -> list[str]:
        raise NotImplementedError

    def _serve(self) -> list[str]:
        raise NotImplementedError

    def _options(self) -> dict[str, Any]:
        return {"cwd": self.folder, **self.run_as}

    def _answers(self) -> bool:
        assert self.process
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            self.execute("SELECT 1")
        except OperationalError:
            return False
        return True


class Postgres(Server):
    run_as = {"user": "nobody"} if IS_ROOT else {}
    stop_signal = signal.SIGINT

    def url(self, name: str = "") -> str:
        return f"postgresql://jobroll@127.0.0.1:{self.port}/{name or 'postgres'}"

    def _install(self) -> list[str]:
        options = ["-U", "jobroll", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        return [self._program("initdb"), "-D", "data", *options]

    def _serve(self) -> list[str]:
        where = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", str(self.folder)]
        # A zone far from UTC shows up any time that depends on it.
        quick = [] if self.durable else ["-F", "-c", "timezone=Pacific/Chatham"]
        return [self._program("postgres"), *where, *quick]

    def _program(self, name: str) -> str:
        return find_program(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))


class Standby(Postgres):
    """A streaming replica."""

    def __init__(self, primary: Postgres) -> None:
        super().__init__(durable=primary.durable)
        self.primary = primary

    def _install(self) -> list[str]:
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        return [self._program("pg_basebackup"), "-D", "data", "-d", self.primary.url(), *options]


class PgBouncer(Server):
    """PostgreSQL behind a pooler that gives each transaction whichever connection is next."""

    run_as = Postgres.run_as

    def __enter__(self) -> Self:
        self._program = find_program("pgbouncer", "/usr/sbin")
        self.postgres = Postgres(durable=self.durable).__enter__()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.postgres.__exit__()

    def stop(self) -> None:
        # From 1.23 on, SIGTERM waits for the clients to leave.
        if self.process:
            self.process.kill()
        super().stop()

    def url(self, name: str = "") -> str:
        return f"postgresql://jobroll@127.0.0.1:{self.port}/{name or 'postgres'}"

    def _install(self) -> list[str]:
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port} user=jobroll\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
            "server_idle_timeout = 10\nmax_client_conn = 500\n"
        )
        return [self._program, "--version"]

    def _serve(self) -> list[str]:
        return [self._program, "pgbouncer.ini"]


class MariaDB(Server):
    def url(self, name: str = "") -> str:
        return f"mysql://root@127.0.0.1:{self.port}/{name or 'mysql'}"

    def _install(self) -> list[str]:
        options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        return [find_program("mariadb-install-db"), *self._common(), *options]

    def _serve(self) -> list[str]:
        where = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/s"]
        quick = ["--innodb-flush-log-at-trx-commit=0", "--default-time-zone=+12:45"]
        return [self._daemon(), *self._common(), *where, *([] if self.durable else quick)]

    def _daemon(self) -> str:
        return find_program("mariadbd", "/usr/sbin")

    def _common(self) -> list[str]:
        folders = [f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]
        return ["--no-defaults", *folders, *(["--user=root"] if IS_ROOT else [])]


class MySQL(MariaDB):
    """Oracle's server: the `mysqld` on the PATH."""

    def _install(self) -> list[str]:
        return [self._daemon(), *self._common(), "--initialize-insecure"]

    def _serve(self) -> list[str]:
        return [*super()._serve(), "--mysqlx=OFF"]

    def _daemon(self) -> str:
        return find_program("mysqld")


SERVERS: dict[str, type[Server]] = {
    "postgres": Postgres,
    "pgbouncer": PgBouncer,
    "mariadb": MariaDB,
    "mysql": MySQL,
}
