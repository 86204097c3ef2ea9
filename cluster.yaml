# A Ray cluster on AWS for Skelter. From the root of this checkout:
#   make wheel && ray up cluster.yaml
#   ray exec cluster.yaml 'serve run --non-blocking --name skelter skelter.deployments.app:build gpus=3 large_shards=2'
#   ray attach cluster.yaml --port-forward 8000
cluster_name: skelter
max_workers: 2

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: skelter

head_node_type: head
available_node_types:
  head: # the coordinator
    resources: {}
    node_config:
      InstanceType: m7i.xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 200 }
  large: # two GPUs for the large model
    min_workers: 1
    max_workers: 1
    resources: { GPU: 2 }
    node_config:
      InstanceType: g6e.12xlarge
      BlockDeviceMappings: *disk
  small: # one for the small model
    min_workers: 1
    max_workers: 1
    resources: { GPU: 1 }
    node_config:
      InstanceType: g6.xlarge
      BlockDeviceMappings: *disk

file_mounts:
  ~/skelter-dist: ./dist

setup_commands:
  - pip install ~/skelter-dist/skelter-*.whl

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
