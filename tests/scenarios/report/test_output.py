import csv
import io
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from nodetide.cli.options import Session
from nodetide.model.ending import EndReason
from nodetide.model.node import Owner
from nodetide.model.record import changed
from nodetide.model.template import HOUR
from nodetide.reporting.data import as_csv
from nodetide.reporting.page import as_html
from tests.scenarios.capacity.site import Site, template
from tests.scenarios.report.support import node, priced, report
from tests.unit.cli.support import nodetide

SERVED = "0 booting, 1 ready, 2 claimed, 11 terminating, 12 terminated"
ODD = '</title></svg><script src="x">&amp; Zürich'


def parsed(page):
    """Apart from its meta tags the page is well-formed XML, so a tag that got in would show."""
    return ElementTree.fromstring(
        "<html>" + page.decode()[page.decode().index("<title>") :].replace("</head>", "")
    )


def rows(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def test_other_peoples_text_stays_text_and_the_page_fetches_nothing():
    record = node(SERVED, template=ODD, account=ODD, machine_type=ODD, reason=EndReason.DIED, detail=ODD)
    found = report(record, templates=[priced(1, ODD)])._replace(currency="<i>", template=ODD)
    page = parsed(as_html(found, ODD))
    assert {"h1", "th", "td", "q"} <= {element.tag for element in page.iter() if ODD in (element.text or "")}
    assert not [one for one in page.iter() if one.tag in ("script", "i") or {"src", "href"} & {*one.attrib}]


def test_hours_with_no_price_are_never_shown_as_free():
    found = report(node(SERVED, owner=Owner.API))
    text = " ".join(parsed(as_html(found, "hpc")).find("body").itertext())
    assert "for small, so costs leave out 12.0 h" in text and "--prices FILE" in text and "0.00 " in text
    assert text.count("0.00") == 1  # The present rate, with nothing running.
    assert "knows only that they were handed over" in text
    (row,) = rows(as_csv(found))
    assert (row["unpriced_hours"], row["cost"], row["waste_cost"], row["price"]) == ("12", "", "", "")


def test_a_run_of_seconds_and_a_fraction_of_a_cent_are_readable():
    record = node("50 booting, 50.01 terminating, 50.01 terminated", reason=EndReason.BOOT_TIMEOUT)
    found = report(record, templates=[priced(0.096)])._replace(currency="USD")
    assert b"ran 36 s, cost $0.00096" in as_html(found, "hpc")


def test_an_empty_report_says_so():
    assert b"No machine ran" in as_html(report(), "hpc")
    assert as_csv(report()).startswith(b"\xef\xbb\xbftemplate,account,")


def test_the_first_release_s_columns_keep_their_places():
    assert (
        as_csv(report())
        .decode("utf-8-sig")
        .startswith(
            "template,account,machine_type,market,machines,hours,busy_hours,handed_over_hours,overhead_hours,"
            "booting_hours,idle_hours,never_used_hours,failed_boot_hours,stopped_hours,unpriced_hours,cost,"
            "waste_cost,idle_cost,never_used_cost,failed_boot_cost,price,price_source,currency,since,until,"
        )
    )


def test_the_page_stays_small_and_its_rows_still_add_up():
    records = [node(SERVED, template=f"t{n}", account=f"a{n}") for n in range(500)]
    found = report(*records)
    page = as_html(found, "hpc")
    assert len(page) < 1.05 * len(as_html(report(*records[:25]), "hpc"))
    others = [row for row in parsed(page).iter("tr") if "488 others" in row.itertext()]
    assert [row.find("td[@data-name='All time']/b").text for row in others] == ["5,856 h"] * 2
    assert len(rows(as_csv(found))) == 500


@pytest.mark.parametrize(
    ("account", "cell"),
    [
        *((start + "1+1", f"'{start}1+1") for start in ("=", "+", "-", "@", " =", "\uff1d")),
        ("a;=1+1", "a;'=1+1"),
        ("a\r=1", "a\r'=1"),
        ('Zürich, "r-d"', 'Zürich, "r-d"'),
    ],
)
def test_no_cell_is_a_formula(account, cell):
    assert rows(as_csv(report(node(SERVED, account=account))))[0]["account"] == cell


@pytest.fixture
def site(monkeypatch, tmp_path):
    with Site() as site:
        site.offer(changed(template(), prices=priced(0.5).prices), template("other"))
        site.admin.request("t", 2, account="risk")
        site.run(HOUR / 4)
        monkeypatch.setattr(Session, "client", lambda _: site.admin)
        monkeypatch.setattr(Session, "settings", lambda _: SimpleNamespace(stack="hpc"))
        monkeypatch.chdir(tmp_path)
        yield site


def test_a_row_of_prices_that_matches_nothing_is_named_with_its_line(site, tmp_path):
    lines = ["template,type,price", "*,huge,9", "*,smal,4", "othr,*,3", "other,*,3", "*,*,1"]
    (tmp_path / "p.csv").write_text("\n".join(lines))
    result = nodetide("report", "--prices", "p.csv", "--json", "-o", "r.html")
    assert [(row["source"], row["suggestion"]) for row in result.json["unmatched_prices"]] == [
        ("p.csv, line 3", "small"),
        ("p.csv, line 2", None),
        ("p.csv, line 4", None),  # "other" has its price.
    ]
    said = nodetide("report", "--prices", "p.csv", "--csv").err
    assert 'p.csv, line 3: the type "smal" matches no template' in said and 'did you mean "small"?' in said
    assert "p.csv, line 3" in (tmp_path / "r.html").read_text()


def test_a_long_list_of_prices_draws_a_short_warning(site, tmp_path):
    (tmp_path / "p.csv").write_text("type,price\nsmall,1\n" + "".join(f"x{n},2\n" for n in range(500)))
    said = nodetide("report", "--prices", "p.csv").err.splitlines()
    assert len(said) == 11 and "490 more rows" in said[-1]


def test_the_summary_json_page_and_csv_tell_the_same(site, tmp_path):
    assert nodetide("report").out.startswith("Now: $1.00 an hour (2 machines running)\n")
    (tmp_path / "p.csv").write_text("type,price\nsmall,$4\n")
    result = nodetide(
        "report",
        "--since",
        "6m",
        "--until",
        "today",
        "--prices",
        "p.csv",
        "--json",
        "-o",
        "r.html",
        "-o",
        "r.CSV",
    )
    assert (result.json["total"]["cost"], result.json["now"]["cost_per_hour"]) == (0.8, 8)
    assert "$0.80" in (tmp_path / "r.html").read_text()
    (row,) = rows((tmp_path / "r.CSV").read_bytes())
    assert (row["account"], row["cost"], row["price_source"]) == ("risk", "0.8", "p.csv, line 2")
    assert nodetide("report", "--template", "other", "--json").json["rows"] == []
    before = nodetide("report", "--until", "1d", "--json").json
    assert (before["total"]["hours"], before["now"]["running"]) == (0, 2)


def test_bad_input_names_the_cause_and_writes_nothing(site, tmp_path):
    for arguments, said in {
        "-o r.pdf": "ends in .html or .csv",
        "-o nowhere/r.html": "no directory nowhere",
        "-o p.csv --prices p.csv": "would be overwritten",
        "-o r.html --prices p.csv": "no such file",
        "-o r.html --since 1d --until 2d": "is not before --until",
        "-o r.html --template tt": "the templates are other, t",
        "--csv --json": "give one",
    }.items():
        result = nodetide("report", *arguments.split())
        assert result.code == 2 and said in result.err, arguments
    assert not list(tmp_path.iterdir())
