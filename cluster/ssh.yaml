# Machines reached by ssh. Fill in the addresses, the user and the key. See docs/cluster.md.
cluster_name: shotsweep
auth_mode: token

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [FIRST_WORKER_ADDRESS, SECOND_WORKER_ADDRESS]
auth:
  ssh_user: YOUR_USER
  ssh_private_key: ~/.ssh/shotsweep  # Copied to the head, so use a dedicated key.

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
