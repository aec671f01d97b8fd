import pytest

from kelisim.documents import parse_yaml, read_document
from kelisim.errors import ScenarioError

ALIASES = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 9)
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("a.yaml", "name: café\r\n"), ("a.JSON", '{"name": "café"}'), ("a.toml", 'name = "café"\r\n')],
)
def test_a_file_is_read_in_any_usual_encoding(tmp_path, encoding, name, text):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_document(tmp_path / name) == {"name": "café"}


def test_yaml_reads_no_octal_sexagesimal_or_date():
    assert parse_yaml("[010, 1:30, 2024-01-02, 8, 0.5]") == ["010", "1:30", "2024-01-02", 8, 0.5]


FAULTS = {
    "twice.yaml": ("a: 1\na: 2", "line 2: the key 'a' is given twice"),
    "twice.json": ('{"a": 1, "a": 2}', "the key 'a' is given twice"),
    "tab.yaml": ("a:\n\tb: 1", "line 2: .* spaces in place of tabs"),
    "pasted.yaml": ("a:\N{NO-BREAK SPACE}1\nb: 2", "no-break spaces"),
    "fenced.yaml": ("```yaml\na: 1\n```", "line 1: .* backticks"),
    "object.yaml": ("a: !!python/name:os.getcwd", "not valid YAML"),
    "comma.json": ('{"a": 1,}', "not valid JSON: .* line 1"),
    "bare.toml": ("a = b", "not valid TOML: .*line 1"),
    "deep.yaml": ("[" * 40 + "]" * 40, "more than 32 levels"),
    "deeper.json": ("[" * 100_000 + "]" * 100_000, "more than 32 levels"),
    "itself.yaml": ("&a [*a]", "more than 32 levels"),
    "swollen.yaml": (ALIASES, "Remove some aliases"),
    "large.yaml": ("#" * 1_000_001, "limit of 1 MB"),
    "binary.yaml": ("abc\0\0\0", "not a text file"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, name):
    text, message = FAULTS[name]
    (tmp_path / name).write_bytes(text.encode())
    with pytest.raises(ScenarioError, match=f"{name}: .*{message}"):
        read_document(tmp_path / name)
