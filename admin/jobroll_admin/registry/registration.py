"""Checking what an executor says about itself. What passes here can be stored as it is."""

from jobroll_admin.errors import Invalid
from jobroll_admin.registry.addresses import Networks, clean_address
from jobroll_admin.registry.heartbeats import GROUP, Beat, make_beat
from jobroll_admin.registry.members import Details
from jobroll_admin.text import UNSTORABLE, clean_name
from jobroll_executor.wire import PULL_SCHEME, Presence, Registration

BOOT_LIMIT = 64
NAMES_LIMIT = 2000
METADATA_LIMIT = 64
METADATA_VALUE_LIMIT = 1024


def read_registration(
    message: Registration, *, removal: bool, token_id: str, names_app: bool, networks: Networks
) -> Beat:
    if message.registry_group.strip().upper() != GROUP:
        raise Invalid(f"registryGroup must be {GROUP}; got {message.registry_group[:50]!r}.")
    app = clean_name(message.registry_key, "registryKey")
    address = clean_name(message.registry_value, "registryValue")
    presence = message.jobroll
    if not (presence and address.startswith(PULL_SCHEME)):
        address = clean_address(address, networks)
    if presence is None:
        details = Details(names_app=names_app, token_id=token_id)
        return make_beat("removal" if removal else "alive", (app, address), details)
    details = _details(presence, token_id)
    if removal or presence.leaving:
        return make_beat("removal", (app, address), details, presence.runs)
    return make_beat("alive", (app, address), details, presence.runs)


def _details(presence: Presence, token_id: str) -> Details:
    if len(boot := clean_name(presence.boot, "boot")) > BOOT_LIMIT:
        raise Invalid(f"boot must be at most {BOOT_LIMIT} characters.")
    if max(len(presence.handlers), len(presence.jobs)) > NAMES_LIMIT:
        raise Invalid(f"An executor may have at most {NAMES_LIMIT:,} handlers, and as many jobs.")
    if len(presence.metadata) > METADATA_LIMIT:
        raise Invalid(f"metadata may have at most {METADATA_LIMIT} entries.")
    for value in presence.metadata.values():
        if len(value) > METADATA_VALUE_LIMIT or UNSTORABLE.search(value):
            raise Invalid(
                f"A metadata value must be at most {METADATA_VALUE_LIMIT:,} characters, not NUL."
            )
    return Details(
        boot=boot,
        handlers=tuple(sorted(clean_name(name, "A handler's name") for name in presence.handlers)),
        jobs=tuple(sorted(clean_name(name, "A job's name") for name in presence.jobs)),
        metadata={clean_name(key, "A metadata key"): v for key, v in presence.metadata.items()},
        scripts=presence.scripts,
        token_id=token_id,
    )
