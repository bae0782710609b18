# Machines that you already have. Fill in the addresses and the login, then from this folder:
#
#   ray up cluster.yaml
#   shoal deploy TEAM --address ray://HEAD:10001
#
# Each machine needs sshd, rsync, and Python 3.11 or later with venv. For ray:// addresses, that
# Python has the same minor version as yours. docs/deployment.md lists the ports to firewall.
cluster_name: shoal

provider:
  type: local
  head_ip: 10.0.0.10
  worker_ips: [10.0.0.11, 10.0.0.12]

auth:
  ssh_user: ubuntu
  # Ray copies this key to the head, which logs in to the workers. Use one made for this cluster.
  ssh_private_key: ~/.ssh/shoal

file_mounts:
  ~/shoal: .
rsync_exclude: [.git, .env, ".env.*", "*.env", .envrc, .shoal, ".venv*", __pycache__]
rsync_filter: [.gitignore]

setup_commands:
  - python3 -m venv ~/shoal-env && ~/shoal-env/bin/pip install --quiet ~/shoal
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

head_start_ray_commands:
  - ray stop
  # Ray's newer autoscaler does not start every worker of a `local` provider.
  - >-
    . ~/.shoal-profile; ulimit -n $(ulimit -Hn); RAY_enable_autoscaler_v2=0
    ray start --head --node-ip-address=$NODE_IP --port=6379
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  # `ray down` stops only the head. Workers follow in two minutes, but a log monitor would not.
  - >-
    . ~/.shoal-profile; ulimit -n $(ulimit -Hn);
    ray start --address=$RAY_HEAD_IP:6379 --node-ip-address=$NODE_IP --include-log-monitor=false
