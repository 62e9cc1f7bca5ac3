"""Real servers on loopback. Each class is a context manager; the fixtures start one on first use, once a process."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener
from uuid import uuid4

import pytest

HOST = "127.0.0.1"
USER = "etl"
PASSWORD = "swordfish-5f3a9c"


class Missing(Exception):
    """A program or a driver is not installed."""


def program(name):
    """Debian keeps server programs off an ordinary user's PATH."""
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
    if path := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return path
    raise Missing(f"{name} is not installed")


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def fresh_name():
    return f"t{uuid4().hex[:12]}"


class Server:
    """Keeps its port and its data when it is stopped and started again."""

    modules = ()
    stop_signal = signal.SIGTERM
    account = None

    def __enter__(self):
        for module in self.modules:
            if not find_spec(module):
                raise Missing(f"the Python package {module} is not installed")
        self.port = free_port()
        self.process = None
        self.folder = Path(tempfile.mkdtemp(prefix=f"etl-{type(self).__name__.lower()}-"))
        try:
            if self.account:
                shutil.chown(self.folder, self.account)
            self.set_up()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def set_up(self):
        pass

    def command(self):
        raise NotImplementedError

    def ping(self):
        socket.create_connection((HOST, self.port), timeout=5).close()

    def spawn(self, *command):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=log,
                cwd=self.folder,
                user=self.account,
                start_new_session=True,
            )

    def log(self):
        return (self.folder / "log").read_text()[-2000:]

    def start(self):
        self.process = self.spawn(*self.command())
        deadline = time.monotonic() + 120
        while True:
            try:
                return self.ping()
            except Exception as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{type(self).__name__} did not start: {self.log()}") from error
                time.sleep(0.05)

    def stop(self):
        """Abruptly: open transactions are lost."""
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()


class Postgres(Server):
    """`settings` go to the server, as in `Postgres(fsync="on")`."""

    modules = ("psycopg",)
    stop_signal = signal.SIGQUIT
    account = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.

    def __init__(self, **settings):
        self.settings = {"fsync": "off", "max_connections": 200, **settings}

    def set_up(self):
        (self.folder / "password").write_text(PASSWORD)
        options = ["--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"]
        assert self.spawn(program("initdb"), "-D", "data", "-U", USER, *options).wait() == 0, self.log()

    def command(self):
        settings = {**self.settings, "listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        return [program("postgres"), "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{quote(PASSWORD)}@{HOST}:{self.port}/{database}"

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def ping(self):
        self.execute("SELECT 1")

    def new_database(self):
        """The URL of an empty database."""
        self.execute(f"CREATE DATABASE {(name := fresh_name())}")
        return self.url(name)


class MariaDB(Server):
    modules = ("pymysql",)
    stop_signal = signal.SIGKILL

    def options(self):
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        return ["--no-defaults", f"--datadir={self.folder}/data", "--innodb-log-file-size=32M", *as_root]

    def set_up(self):
        assert self.spawn(program("mariadb-install-db"), *self.options(), "--skip-test-db").wait() == 0, self.log()
        grant = f"GRANT ALL ON *.* TO {USER}@'{HOST}' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
        (self.folder / "init.sql").write_text(grant)

    def command(self):
        network = [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={self.folder}/socket"]
        others = ["--skip-name-resolve", "--character-set-server=utf8mb4", f"--init-file={self.folder}/init.sql"]
        return [program("mariadbd"), *self.options(), *network, *others]

    def execute(self, statement):
        import pymysql

        with closing(pymysql.connect(host=HOST, port=self.port, user=USER, password=PASSWORD)) as connection:
            connection.cursor().execute(statement)

    def ping(self):
        self.execute("SELECT 1")

    def new_database(self):
        """The URL of an empty database."""
        self.execute(f"CREATE DATABASE {(name := fresh_name())}")
        return f"mariadb://{USER}:{quote(PASSWORD)}@{HOST}:{self.port}/{name}"


class MySQL(MariaDB):
    """Debian has no MySQL. `.ci/run` installs conda-forge's in `.venv/mysql`, and MYSQLD names another."""

    def mysqld(self):
        return program(os.environ.get("MYSQLD") or str(Path(sys.prefix) / "mysql/bin/mysqld"))

    def set_up(self):
        assert self.spawn(self.mysqld(), *self.options(), "--initialize-insecure").wait() == 0, self.log()
        account = f"{USER}@'{HOST}'"
        (self.folder / "init.sql").write_text(
            f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n"
        )

    def command(self):
        quick = ["--mysqlx=OFF", "--skip-log-bin", "--performance-schema=OFF", "--innodb-flush-log-at-trx-commit=0"]
        return [self.mysqld(), *super().command()[1:], *quick]

    def new_database(self):
        return super().new_database().replace("mariadb://", "mysql://")


class Redis(Server):
    def command(self):
        return [program("redis-server"), "--bind", HOST, "--port", self.port, "--save", ""]

    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def flush(self):
        with socket.create_connection((HOST, self.port)) as connection:
            connection.sendall(b"FLUSHALL\r\n")
            assert connection.recv(16) == b"+OK\r\n"


class S3(Server):
    """moto's server, which keeps its objects in memory."""

    modules = ("moto", "flask", "flask_cors", "s3fs")

    def command(self):
        return [sys.executable, "-m", "moto.server", "--host", HOST, "--port", self.port]

    def environment(self):
        return {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.port}",
            "AWS_ACCESS_KEY_ID": "dummy-key-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": HOST,
            "no_proxy": HOST,
        }

    def new_bucket(self):
        """The URL of an empty bucket."""
        request = Request(f"http://{HOST}:{self.port}/{(name := fresh_name())}", method="PUT")
        build_opener(ProxyHandler({})).open(request).close()
        return f"s3://{name}"


def running(server):
    try:
        with server:
            yield server
    except Missing as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def postgres():
    yield from running(Postgres())


@pytest.fixture(scope="session")
def mariadb():
    yield from running(MariaDB())


@pytest.fixture(scope="session")
def mysql():
    yield from running(MySQL())


@pytest.fixture(scope="session")
def redis():
    yield from running(Redis())


@pytest.fixture(scope="session")
def s3():
    yield from running(S3())


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture
def mariadb_url(mariadb):
    return mariadb.new_database()


@pytest.fixture
def mysql_url(mysql):
    return mysql.new_database()


@pytest.fixture
def redis_url(redis):
    redis.flush()
    return redis.url()


@pytest.fixture
def s3_bucket(s3, monkeypatch):
    for name, value in s3.environment().items():
        monkeypatch.setenv(name, value)
    return s3.new_bucket()
