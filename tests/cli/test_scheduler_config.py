import sys

import pytest
import yaml

from extender.cli.main import main

HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, theirs=None):
        if theirs is not None:
            (tmp_path / "theirs.yaml").write_text(theirs)
            arguments += ("--merge", "theirs.yaml")
        monkeypatch.setattr(sys, "argv", ["fastfit", "scheduler-config", *arguments])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, *capsys.readouterr()

    return run


def test_it_prints_plain_yaml_with_an_absolute_kubeconfig(command, tmp_path):
    code, out, err = command("--kubeconfig", "admin.conf")
    assert (code, err, "&" in out) == (0, "", False)
    assert yaml.safe_load(out)["clientConnection"]["kubeconfig"] == str(tmp_path / "admin.conf")


@pytest.mark.parametrize(("version", "long"), [(None, False), ("1.33", False), ("v1.34.1+k3s1", True)])
def test_the_backoff_is_long_only_where_that_is_known_to_be_safe(command, version, long):
    code, out, _ = command("--all-nodes", *(("--kubernetes", version) if version else ()))
    assert (code, "podInitialBackoffSeconds" in yaml.safe_load(out)) == (0, long)


@pytest.mark.parametrize(
    ("arguments", "verb", "percent"),
    [
        (("--kubernetes", "1.34"), "place?sample=true", 1),
        (("--sample",), "place?sample=true", 1),
        (("--kubernetes", "1.30", "--all-nodes"), "place", 100),
        ((), "place", 100),
    ],
)
def test_a_configuration_that_samples_says_so_to_fastfit(command, arguments, verb, percent):
    config = yaml.safe_load(command(*arguments)[1])
    assert (config["extenders"][0]["filterVerb"], config["percentageOfNodesToScore"]) == (verb, percent)
    assert "podInitialBackoffSeconds" not in config


def test_a_cluster_that_cannot_be_asked_gives_a_warning_and_a_configuration(command, tmp_path):
    (tmp_path / "empty.conf").write_text("")
    code, out, err = command("--kubeconfig", "empty.conf")
    assert (code, "podInitialBackoffSeconds" in yaml.safe_load(out)) == (0, False)
    assert "version is unknown" in err and "empty.conf" in err


def test_warnings_stay_out_of_the_configuration(command):
    fit = (
        "profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {ignoredResources: [example.com/foo]}}]}]"
    )
    code, out, err = command(theirs=HEADER + fit)
    assert (code, len(yaml.safe_load(out)["profiles"])) == (0, 3)
    assert "stop ignoring example.com/foo" in err


def test_static_mig_profiles_are_managed_and_outlast_another_merge(command):
    _, out, _ = command("--mig", "1g.5gb+me", "--mig", "nvidia.com/mig-3g.20gb", theirs=HEADER)
    managed = yaml.safe_load(out)["extenders"][0]["managedResources"]
    assert [each for each in managed if "/mig-" in each["name"]] == [
        {"name": f"nvidia.com/mig-{profile}", "ignoredByScheduler": False}
        for profile in ("1g.5gb.me", "3g.20gb")
    ]
    assert command(theirs=out)[1] == out


@pytest.mark.parametrize(
    ("arguments", "theirs", "cause"),
    [
        (("--mig", "small"), HEADER, "'small' is not a MIG profile like 1g.5gb"),
        (("--url", "localhost"), HEADER, "fastfit: --url: 'localhost' is not a URL"),
        (("--kubernetes", "latest"), None, "'latest' is not a Kubernetes version"),
        (("--sample",), HEADER, "--sample needs a kube-scheduler of fastfit's own"),
        (("--merge", "missing.yaml"), None, "cannot read missing.yaml"),
        ((), "", "theirs.yaml: expected one KubeSchedulerConfiguration"),
        ((), HEADER + "extenders: [{urlPrefix: 'http://a', bindVerb: bind}]", "theirs.yaml: the extender at"),
    ],
)
def test_bad_input_prints_its_cause_and_no_configuration(command, arguments, theirs, cause):
    code, out, err = command(*arguments, theirs=theirs)
    assert (code, out) == (2, "")
    assert cause in err
