# serve run deploy/ray.yaml. See docs/deployment.md.
http_options:
  host: 127.0.0.1 # the access rules follow this address
  port: 8000

applications:
  - name: shaderserve
    import_path: api.ray_serve:application
    args: # `models`, and any setting of `shaderserve serve`
      models: [] # as on the command line; every node needs these paths
      require_gpu: true
    deployments:
      - name: Replica
        ray_actor_options:
          num_gpus: 1
        max_ongoing_requests: 128 # a batch that runs and one that fills; with Ray's 5, no batch could be larger
        autoscaling_config:
          min_replicas: 1
          max_replicas: 8
          target_ongoing_requests: 32
        health_check_period_s: 5
        graceful_shutdown_timeout_s: 125
