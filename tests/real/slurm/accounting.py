"""A cluster with Slurm's accounting database: a real slurmdbd on a real MariaDB, both on loopback."""

import shutil
import socket
from contextlib import ExitStack, contextmanager

import pytest

from tests.real.slurm.cluster import Cluster

SLURMDBD_CONF = """\
AuthType=auth/munge
AuthInfo=socket={dir}/munge.socket
DbdHost=head
SlurmUser=root
PidFile=/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class AccountedCluster(Cluster):
    def __init__(self, directory, templates, *, site_lines=()):
        if not (shutil.which("slurmdbd") and shutil.which("mariadbd")):
            pytest.skip("it needs SLURMDBD=1")
        lines = [
            "AccountingStorageType=accounting_storage/slurmdbd",
            "AccountingStorageHost=head",
            f"AccountingStoragePass={directory}/munge.socket",
        ]
        super().__init__(directory, templates, site_lines=[*lines, *site_lines])

    def _write_slurm_conf(self, site_lines):
        super()._write_slurm_conf(site_lines)
        (file := self.directory / "slurmdbd.conf").write_text(SLURMDBD_CONF.format(dir=self.directory))
        file.chmod(0o600)

    @contextmanager
    def _munge(self):
        """The database comes between munged and slurmctld."""
        (data := self.directory / "mariadb").mkdir()
        options = ["--user=root", f"--datadir={data}", "--socket=/run/mariadb", "--bind-address=127.0.0.1"]
        mariadb = self._daemon("mariadb", "mariadbd", "--no-defaults", "--skip-grant-tables", *options)
        with super()._munge(), mariadb, ExitStack() as self._slurmdbd:
            self.until(lambda: _listens(3306), "MariaDB listens")
            self._start_slurmdbd()
            yield

    def _start_slurmdbd(self):
        self._slurmdbd.enter_context(self._daemon("slurmdbd", "slurmdbd", "-D"))
        self.until(lambda: _listens(6819), "slurmdbd listens")

    @contextmanager
    def slurmdbd_stopped(self):
        self._slurmdbd.close()
        try:
            yield
        finally:
            self._start_slurmdbd()
