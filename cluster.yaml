# AWS: a CPU head, and GPU spot workers that scale from zero and back. See docs/cluster.md.
cluster_name: shotsweep
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: true  # `ray down` stops the head, and its disk keeps the results.
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It prepares images and keeps the record; trials run on workers.
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          # The disk outlives even a terminated head. Delete it once you have the results.
          Ebs: {VolumeSize: 500, VolumeType: gp3, Encrypted: true, DeleteOnTermination: false}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}

# The head installs Python and the pinned versions into .venv. Workers get a copy of it.
file_mounts:
  ~/shotsweep/data_prep: ./data_prep
  ~/shotsweep/learners: ./learners
  ~/shotsweep/orchestrator: ./orchestrator
  ~/shotsweep/sweeps: ./sweeps
  ~/shotsweep/cluster: ./cluster
  ~/shotsweep/cluster.yaml: ./cluster.yaml
  ~/shotsweep/.python-version: ./.python-version
  ~/shotsweep/LICENSE: ./LICENSE
  ~/shotsweep/Makefile: ./Makefile
  ~/shotsweep/README.md: ./README.md
  ~/shotsweep/pyproject.toml: ./pyproject.toml
  ~/shotsweep/constraints.txt: ./constraints.txt
cluster_synced_files: [~/shotsweep/.venv]
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - grep -qs shotsweep/cluster ~/.bashrc || echo '. ~/shotsweep/cluster/environment.sh' >> ~/.bashrc
head_setup_commands:
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y make python3-venv
  - make -C ~/shotsweep install PYTHON=download
worker_setup_commands: []

head_start_ray_commands:
  - . ~/shotsweep/cluster/environment.sh; ray stop
  - >-
    . ~/shotsweep/cluster/environment.sh; ulimit -n "$(ulimit -Hn)";
    ray start --head --port=6379 --include-dashboard=false
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/shotsweep/cluster/environment.sh; ray stop
  - >-
    . ~/shotsweep/cluster/environment.sh; ulimit -n "$(ulimit -Hn)";
    ray start --address=$RAY_HEAD_IP:6379
