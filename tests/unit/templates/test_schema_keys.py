"""A key is declared once, and its reading and its schema follow from that."""

import json
import subprocess
import sys

import pytest

from nodetide import plugins
from nodetide.model.errors import BadInput
from nodetide.model.record import Value
from nodetide.templates import keys, reader, starters
from nodetide.templates.documents import Document
from nodetide.templates.keys import Key
from nodetide.templates.section import Findings, Section
from tests.unit.cli.support import nodetide
from tests.unit.templates.support import EXAMPLES


class Kettle(Value, frozen=True, kw_only=True):
    litres: int
    boil_time: float = 120.0


KETTLE = {
    "size": Key(keys.whole(1, 3), "What it holds.", "litres", required=True),
    "boilTime": Key(keys.DURATION, "How long it takes."),
}


def kettle(written):
    section = Section(written, Findings(), "kettle")
    found = keys.fill(Kettle, keys.read_all(section, KETTLE))
    section.findings.check()
    return found


def write_starter(folder, kind):
    starter, beside = starters.read(kind)
    for name, text in beside.items():
        folder.write(f"{kind}/{name}", text)
    return folder.write(f"{kind}/templates.yaml", starter)


def test_one_declaration_gives_the_value_the_errors_and_the_schema():
    assert kettle({"SIZE": "2", "boil_time": "1m"}) == Kettle(litres=2, boil_time=60)
    assert kettle({"size": 1, "boilTime": ""}) == Kettle(litres=1)
    with pytest.raises(BadInput) as caught:
        kettle({"boilTim": 1})
    assert caught.value.problems == (
        "kettle: size is missing; expected a whole number from 1 to 3",
        'kettle: unknown key "boilTim"; did you mean "boilTime"?',
    )
    schema = keys.schema_of(KETTLE, Kettle(litres=1))
    assert (schema["required"], schema["properties"]["boilTime"]["default"]) == (["size"], "2m")


@pytest.mark.parametrize("kind", plugins.BUILT_IN)
def test_no_reader_takes_a_key_that_is_not_declared(folder, monkeypatch, kind):
    """Code can still ask a section for any name, and an editor would then mark that key as a mistake."""
    asked, refused, raw, refuse = set(), set(), Section.raw, Section.refuse
    monkeypatch.setattr(Section, "raw", lambda s, name: asked.add((*s.place, name)) or raw(s, name))
    monkeypatch.setattr(Section, "refuse", lambda s, n, why: refused.add((*s.place, n)) or refuse(s, n, why))
    reader.load_templates(file := write_starter(folder, kind))

    def taken(*place):
        return {key[-1] for key in asked - refused if key[:-1] == place}

    dialect = plugins.dialect(kind)
    assert taken() == reader.FILE_KEYS.keys()
    assert taken("templates", 0) == reader.TEMPLATE_KEYS.keys() | dialect.LAUNCH_KEYS.keys()
    for name in Document(file.read_bytes(), file.name).value.get("providers", ()):
        assert taken("providers", name) - {"type", "launchRate"} <= dialect.CONNECTION_KEYS.keys()


@pytest.mark.parametrize(
    ("kind", "revision"),
    [
        ("ec2", "1cbf834cf955"),  # It was cd825ffe075b without the safe defaults, which warm machines lack.
        ("azure_vm", "dbdfd7abce91"),
        ("cyclecloud", "52a57fc13b89"),
        ("libcloud", "5edd70b26c12"),
        ("batch_site", "bba05b1e6405"),
    ],
)
def test_a_template_keeps_the_revision_that_it_was_released_with(folder, monkeypatch, kind, revision):
    """With another, the next push would end its warm machines."""
    for name in ("PROVIDER_NAME", "SCRIPT_OPTIONS"):
        monkeypatch.delenv(name, raising=False)
    loaded = reader.load_templates(write_starter(folder, kind))
    assert loaded.templates.templates["small"].revision == revision


def test_every_starter_is_read_with_no_sdk(folder):
    files = [write_starter(folder, kind) for kind in plugins.BUILT_IN]
    code = (
        "import pathlib, sys\n"
        "sys.modules.update(dict.fromkeys(['azure', 'libcloud', 'paramiko', 'botocore']))\n"
        "from nodetide.templates.reader import load_templates\n"
        "print(sum(len(load_templates(pathlib.Path(file)).templates.templates) for file in sys.argv[1:]))"
    )
    done = subprocess.run([sys.executable, "-c", code, *files], capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == (f"{len(files)}\n", "")


@pytest.mark.parametrize("kind", ["templates", "application"])
def test_the_published_schema_is_the_one_that_is_printed(kind):
    published = json.loads((EXAMPLES.parent / "schemas" / f"{kind}.schema.json").read_text())
    assert nodetide("schema", kind).json == published, (
        f"run: nodetide schema {kind} > docs/schemas/{kind}.schema.json"
    )
