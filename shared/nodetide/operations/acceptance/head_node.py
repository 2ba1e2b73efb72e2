"""What the machine is compared with: this host's users, directories and names. Windows cannot import it."""

import contextlib
import os
import pwd
import socket
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from nodetide import commands
from nodetide.model.acceptance import Account, Installation
from nodetide.model.errors import BadInput
from nodetide.model.template import Template
from nodetide.operations.acceptance import inspection
from nodetide.operations.acceptance.comparisons import Resolved
from nodetide.operations.acceptance.inspection import ExpectedMount, Folder, Questions, Sight


class HeadNode:
    def __init__(self, user: str | None, mounts: Sequence[str] = ()) -> None:
        """The job is `user`'s, or else that of whoever runs this, or has run sudo."""
        is_root, self._mounts = os.geteuid() == 0, mounts
        if user is None and is_root:
            user = os.environ.get("SUDO_USER") or None
        try:
            self.user = _account(pwd.getpwuid(os.geteuid()) if user is None else pwd.getpwnam(user))
        except (KeyError, ValueError):
            who = os.geteuid() if user is None else user
            raise BadInput(f'this host has no user "{who}"; give --user one who runs jobs') from None
        if not is_root and self.user.uid != os.geteuid():
            raise BadInput(f'only root can submit a job as "{user}"; run this as root, or leave --user out')

    def questions(self, template: Template, scheduler: Installation) -> Questions:
        listed = template.boot.mounts if template.boot else ()
        shares = {path: ExpectedMount(path) for path in self._mounts}
        shares |= {one.path: ExpectedMount(one.path, "ro" in one.options.split(",")) for one in listed}
        for path, share in shares.items():
            seen = self._sight(path)
            shares[path] = share._replace(is_private=seen.exists and not seen.can_enter)
        daemons = []
        for name in (*scheduler.trusted_users, *scheduler.other_users):
            with contextlib.suppress(KeyError):
                daemons.append(_account(pwd.getpwnam(name)))
        folders = list(self._folders(list(shares)))
        return Questions(self.user, socket.gethostname(), list(shares.values()), folders, daemons)

    def _folders(self, shared: Sequence[str]) -> Iterator[Folder]:
        """The user's home, and the working directory if that is on a shared file system."""
        paths = [self.user.home] if self.user.uid else []
        with contextlib.suppress(OSError):
            here = PurePosixPath(os.getcwd())
            paths += [str(here)] if any(map(here.is_relative_to, shared)) else []
        for path in dict.fromkeys(paths):
            if (seen := self._sight(path)).can_enter:
                yield Folder(path, seen.inode, seen.can_write)

    def _sight(self, path: str) -> Sight:
        """As the user, who may have fewer rights than root, or on a share that squashes root, more."""
        output = commands.run(["/bin/sh"], input=inspection.glance(path), user=self.user)
        return inspection.read(output).sight("here")

    def resolve(self, name: str, address: str) -> Resolved:
        found = Resolved()
        with contextlib.suppress(OSError, ValueError):
            found = Resolved(frozenset(str(entry[4][0]) for entry in socket.getaddrinfo(name, None)))
        with contextlib.suppress(OSError, ValueError):
            found = found._replace(name=socket.gethostbyaddr(address)[0])
        return found


def _account(entry: pwd.struct_passwd) -> Account:
    groups = tuple(sorted(set(os.getgrouplist(entry.pw_name, entry.pw_gid))))
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)
