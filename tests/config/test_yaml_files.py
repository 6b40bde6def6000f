import pytest

from visionmlp import UserError
from visionmlp.config.yaml_files import read_yaml

ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 400))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ALIASES, "with its aliases written out, it passes the limit"),
        (f"a: &a {'x' * 9000}\nb: [{'*a,' * 200}]", "with its aliases written out, it passes the limit"),
        (CHAIN, "limit of 32 levels"),
        ("model_args: " + "[" * 2000 + "]" * 2000, "limit of 32 levels"),
        ("model_args: &a {x: *a}", "stands inside the value that it names"),
        ("a: " + "x" * 2**20, "larger than the limit"),
    ],
    ids=["aliases", "long text", "chain", "brackets", "recursive", "large"],
)
def test_a_file_past_a_limit_is_refused(text, words, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=words):
        read_yaml(tmp_path / "a.yaml")


def test_ordinary_aliases_work(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &sizes [1, 2]\nb: *sizes\n")
    assert read_yaml(tmp_path / "a.yaml") == {"a": ["1", "2"], "b": ["1", "2"]}
