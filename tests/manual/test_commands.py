"""Every command in the manual works as it is typed."""

import inspect
import re
import shlex
import subprocess
import sys

import click
import pytest

import regraft
from regraft.api.opened_model import Loading
from regraft.cli.main import COMMANDS, group
from tests.manual import stand_ins
from tests.manual.stand_ins import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "CHANGELOG.md"]


def text_of(page):
    """Without the parts that conformance tests run, because they need PyTorch or a download."""
    text = "" if page.name == "porting-guide.md" else page.read_text("utf-8")
    text = re.sub(r"\$ cd examples/.*?```", "", text, flags=re.DOTALL)
    return re.sub(r"## A worked port\n.*?\n## ", "", text, flags=re.DOTALL)


def commands_of(page):
    return re.findall(r"^\$ ((?:regraft|python -m regraft)\b.*)", text_of(page), re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(commands_of, PAGES)], ids=lambda page: page.name)
def test_the_commands_of_a_page(cli, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.stem in ("match", "weights"):
        stand_ins.recipes(text_of(ROOT / "docs/guides/recipes.md"))
    else:
        getattr(stand_ins, page.stem, stand_ins.demo)(text_of(page))
    for line in commands_of(page):
        program, *words = shlex.split(line)
        if program == "python":
            assert subprocess.run([sys.executable, *words]).returncode == 0
        else:
            assert cli(*words).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_manual_shows_what_the_demo_prints(cli):
    def without_rounding(text):
        return set(re.sub(r"\de-0[6-9]", "tiny", text).splitlines())

    shown = re.search(
        r"\$ regraft demo\n(.*?)```", (ROOT / "docs/reference/commands.md").read_text("utf-8"), re.DOTALL
    )[1]
    assert without_rounding(shown) <= without_rounding(cli("demo").stdout)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []


def test_the_readme_s_port_is_that_of_the_guide():
    """A conformance test runs the guide."""
    shown = re.search(r"\$ cd examples/.*?\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert set(shown.splitlines()) <= set((ROOT / "docs/guides/porting-guide.md").read_text("utf-8").splitlines())


def test_the_manual_lists_every_public_name():
    manual = (ROOT / "docs/reference/api.md").read_text("utf-8")
    assert [name for name in regraft.__all__ if not re.search(rf"`@?{name}\b", manual)] == []
    assert all(callable(getattr(regraft, name)) for name in regraft.__all__)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_json(cli, name):
    text = cli(name, "--help").stdout
    assert "--json" in text and re.search(rf"Examples?:\s+regraft {name}", text)


def flags_of(name):
    return {flag.opts[-1]: flag for flag in group.get_command(None, name).params if isinstance(flag, click.Option)}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_long_flags_are_the_function_s_keywords(name):
    parameters = inspect.signature(getattr(regraft, name)).parameters
    keywords = {key for key, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY}
    keywords |= set(Loading.__annotations__ if "loading" in parameters else ())
    assert {f"--{key.replace('_', '-')}" for key in keywords} == flags_of(name).keys() - {"--json"}


def test_a_flag_has_one_form_in_every_command():
    forms = {}
    for name in COMMANDS:
        for spelling, flag in flags_of(name).items():
            form = (flag.metavar, flag.multiple, flag.is_flag)
            assert spelling == "--output" or forms.setdefault(spelling, form) == form, (name, spelling)


def test_the_list_of_commands_cuts_no_summary_short(cli):
    assert "..." not in cli("--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize(("words", "said"), [(["convert", "a.pb"], "--output"), (["frob"], "frob")])
def test_a_mistyped_command_reads_like_any_refusal(cli, words, said):
    first, *_, last = cli(*words, status=2).stderr.splitlines()
    assert first.startswith("error: ") and said in first and "--help" in last


def test_the_functions_refuse_what_the_flags_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_ins.demo("")
    model = "digits.caffemodel"
    for function, options in [
        ("run", {"fill": "random"}),
        ("verify", {"against": model}),
        ("convert", {"output": "a.pt"}),
    ]:
        with pytest.raises(regraft.RegraftError, match="--seed -1"):
            getattr(regraft, function)(model, seed=-1, **options)


def test_version_and_completion(cli, monkeypatch):
    assert cli("--version").stdout == f"regraft {regraft.__version__}\n"
    for name, value in {"_REGRAFT_COMPLETE": "bash_complete", "COMP_WORDS": "regraft ve", "COMP_CWORD": "1"}.items():
        monkeypatch.setenv(name, value)
    assert cli().stdout.split() == ["plain,verify"]


def test_the_api_s_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_ins.demo("")
    names = {}
    exec(stand_ins.first_block(text_of(ROOT / "docs/reference/api.md"), "python"), names)
    assert (names["kernel"].shape, names["blobs"]["prob"].shape) == ((8, 1, 5, 5), (4, 10))
