from fedsim.core.storage import new_folder
from fedsim.study.job_folder import folder_name


def test_any_site_gets_a_folder_of_its_own(tmp_path):
    endings = ("", "1", "2", "/../x")
    sites = [letter * count + end for letter in "aЖ病𠮷./" for count in (1, 42, 255, 900) for end in endings]
    for site in sites:
        with new_folder(tmp_path / folder_name(site)) as folder:
            (folder / "site").write_text(site, encoding="utf-8")
    assert sorted((path / "site").read_text(encoding="utf-8") for path in tmp_path.iterdir()) == sorted(sites)


def test_a_name_that_fitted_keeps_its_folder():
    assert folder_name("é" * 42 + "abc") == "%C3%A9" * 42 + "abc"
