# A head on AWS, and CPU and GPU workers that start when an agent's `resources` ask for them.
# This file is checked against Ray's schema; it has not been run. From this folder:
#
#   pip install boto3 && ray up cluster-aws.yaml
#   ray attach cluster-aws.yaml --port-forward 10001 --port-forward 8000
#   shoal deploy TEAM --address ray://127.0.0.1:10001
#
# The head's disk holds the jobs, so it outlasts `ray down`, and is billed until you delete it.
# With PostgreSQL (--store), a new cluster finds the jobs by itself.
cluster_name: shoal
max_workers: 20
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No CPUs are offered, so an agent that reserves some leaves the supervisor its own.
    resources: {CPU: 0}
    node_config:
      InstanceType: c7i.2xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256, DeleteOnTermination: false}}
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 8}
    node_config:
      InstanceType: m7i.2xlarge
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge

file_mounts:
  ~/shoal: .
rsync_exclude: [.git, .env, ".env.*", "*.env", .envrc, .shoal, ".venv*", __pycache__]
rsync_filter: [.gitignore]

setup_commands:
  - python3 -m pip install --quiet --user uv
  - python3 -m uv venv --allow-existing --python 3.11 ~/shoal-env
  - python3 -m uv pip install --compile-bytecode --python ~/shoal-env --reinstall-package shoal ~/shoal boto3
  - |
    cat > ~/.shoal-profile <<'END'
    export PATH=~/shoal-env/bin:$PATH
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    export RAY_AUTH_MODE=token RAY_worker_niceness=0 RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S=60
    # With gRPC's fork handlers, the process that answers a ray:// address can crash as it starts.
    export GRPC_ENABLE_FORK_SUPPORT=0
    # The address at which ssh reached this machine. Ray would look up a route to the internet.
    export NODE_IP=$(echo $SSH_CONNECTION | cut -d" " -f3)
    END
  - grep -qs shoal-profile ~/.bashrc || echo '. ~/.shoal-profile' >> ~/.bashrc
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    . ~/.shoal-profile; ulimit -n $(ulimit -Hn);
    ray start --head --node-ip-address=$NODE_IP --port=6379
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    . ~/.shoal-profile; ulimit -n $(ulimit -Hn);
    ray start --address=$RAY_HEAD_IP:6379 --node-ip-address=$NODE_IP
