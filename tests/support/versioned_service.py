"""A service with several versions and no Ray. Its inline workers find each version's code in this process."""

import contextlib
import copy
import io
import secrets
import zipfile
from unittest import mock

import httpx

from support.waiting import wait_until
from triga.actors.inline_launcher import InlineLauncher
from triga.control_plane.release import Code, Release
from triga.control_plane.shipping import bundles
from triga.control_plane.worker_factory import build_worker
from triga.runtime.schema.rollouts import Staging
from triga.runtime.settings import Settings
from triga.runtime.store.folder_secrets import owner_token
from triga.stack import local
from triga.tools.identity import LOCAL, Identity

_DEPLOYED = {}


class _VersionLauncher(InlineLauncher):
    async def start_worker(self, group, worker_id, release):
        if not (release and release.version in _DEPLOYED):
            await super().start_worker(group, worker_id, release)
            return
        blueprint = _DEPLOYED[release.version]
        worker = build_worker(group, worker_id, blueprint, self._store, self._lease)
        running = await worker.start()
        self._running[running] = worker
        running.add_done_callback(self._running.pop)


class VersionedService:
    def __init__(self, folder, app):
        self.folder = folder
        self._exits = contextlib.ExitStack()
        self.start(app)

    def start(self, app):
        self.close()
        with mock.patch.object(local, "InlineLauncher", _VersionLauncher):
            service = local.start_stack(
                app._blueprint, Settings(data=self.folder), is_service=True, inline=True
            )
            self.stack = self._exits.enter_context(service)
        self.client = self.stack.client()
        self.admin, self.url, self.store = self.client.admin, self.stack.url, self.stack.store
        self.call = self.stack.thread.call

    def close(self):
        self._exits.close()

    def user(self, name, tenant="default", scopes=()):
        return self.stack.client(Identity(user=name, tenant=tenant, scopes=scopes))

    def states(self):
        return {each.version: each.state for each in self.admin.status().versions}

    def propose(self, app, staging, version=None):
        blueprint = copy.copy(app._blueprint)
        blueprint.version = version or secrets.token_hex(6)
        _DEPLOYED.setdefault(blueprint.version, blueprint)
        zipfile.ZipFile(bundle := io.BytesIO(), "w").close()
        release = Release.of(blueprint)
        release.code = Code(
            bundle=bundles.name_of(bundle.getvalue()), address="app.py", code_digest=blueprint.code_digest
        )
        release.in_place = app._blueprint.version
        token = owner_token(self.store.secret("owner"), LOCAL)
        return blueprint.version, httpx.post(
            f"{self.url}/v1/deployments",
            data={"release": release.model_dump_json(), "staging": staging},
            files={"bundle": bundle.getvalue()},
            headers={"Authorization": f"Bearer {token}"},
            trust_env=False,
        )

    def deploy(self, app, thresholds=None, **audience):
        staging = (
            Staging(audience=audience, thresholds=thresholds or {}).model_dump_json() if audience else ""
        )
        version, response = self.propose(app, staging)
        assert response.status_code == 202, response.text
        wait_until(lambda: self.states()[version] != "starting")
        return version
