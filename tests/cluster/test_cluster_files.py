import json
import subprocess

import boto3
import pytest
from moto.server import ThreadedMotoServer
from ruamel.yaml import YAML

from orchestrator.execution.launchers.ray_up import read_bootstrap_config
from orchestrator.telemetry import TELEMETRY_OPT_OUTS
from tests.builders import REPOSITORY


def load_yaml(name):
    return YAML(typ="safe").load(REPOSITORY / name)


def test_node_environment_disables_telemetry_and_requires_a_token():
    script = ". cluster/environment.sh; env -0"
    output = subprocess.check_output(["bash", "-c", script], cwd=REPOSITORY, env={}, text=True)
    environment = dict(line.split("=", 1) for line in output.split("\0") if line)
    assert environment.items() >= {**TELEMETRY_OPT_OUTS, "RAY_AUTH_MODE": "token"}.items()


def test_aws_and_ssh_files_have_the_same_setup_and_start_commands():
    aws = load_yaml("cluster.yaml")
    ssh = load_yaml("cluster/ssh.yaml")
    for key in ssh.keys() - {"provider", "auth", "head_setup_commands"}:
        assert aws[key] == ssh[key]
    assert aws["head_setup_commands"][-1:] == ssh["head_setup_commands"]


@pytest.fixture
def ec2(monkeypatch, tmp_path):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "MOTO_IAM_LOAD_MANAGED_POLICIES": "true",
        "HOME": str(tmp_path),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(REPOSITORY)
    yield boto3.resource("ec2", "us-west-2")
    server.stop()


@pytest.mark.filterwarnings("ignore:Could not find AMI")
def test_aws_file_creates_the_expected_instances_and_security_group(ec2, monkeypatch, tmp_path):
    from ray.autoscaler._private import commands
    from ray.autoscaler._private.aws import config as aws_config
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    monkeypatch.setattr(aws_config.time, "sleep", lambda seconds: None)  # It waits for real IAM.
    config = commands._bootstrap_config(
        load_yaml("cluster.yaml"), no_config_cache=True
    )  # Validates.
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    instance_ids = {}
    for name, node_type in config["available_node_types"].items():
        tags = {"ray-node-type": name, "ray-launch-config": name}
        (instance_ids[name],) = provider.create_node(node_type["node_config"], tags, 1)
    head = ec2.Instance(instance_ids["head"])
    worker = ec2.Instance(instance_ids["gpu"])
    assert (head.instance_type, head.instance_lifecycle) == ("m6i.2xlarge", None)
    assert (worker.instance_type, worker.instance_lifecycle) == ("g5.2xlarge", "spot")
    assert not head.block_device_mappings[0]["Ebs"]["DeleteOnTermination"]
    for instance in (head, worker):
        (group,) = instance.security_groups
        rules = ec2.SecurityGroup(group["GroupId"]).ip_permissions
        public_ports = [(rule["FromPort"], rule["ToPort"]) for rule in rules if rule["IpRanges"]]
        assert public_ports == [(22, 22)]

    provider.terminate_nodes([head.id])
    assert ec2.Instance(head.id).state["Name"] == "stopped"

    (tmp_path / "on_head.yaml").write_text(json.dumps(config))
    (resources,) = read_bootstrap_config(tmp_path / "on_head.yaml").worker_types
    assert (resources["CPU"], resources["GPU"]) == (8, 1)
