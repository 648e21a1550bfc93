# A scheduler, two workers, and ./pipeline/pipeline.yaml on its schedule. No port is published.
name: dalgo

x-service: &service
  image: dalgo
  pull_policy: never # it is built from ./Dockerfile, and a registry's `dalgo` would be a stranger's
  user: ${OWNER:?set OWNER to the UID:GID that owns ./pipeline and ./tls}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  env_file: [{path: ./secrets.env, required: false}] # such as AWS_ACCESS_KEY_ID
  volumes:
    - {type: bind, source: ./tls, target: /run/secrets/dask, read_only: true}
    - {type: bind, source: ./pipeline, target: /pipeline}

services:
  scheduler:
    <<: *service
    command: [dask, scheduler, --host, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    healthcheck: # healthy once a worker has joined, since a run that is due starts at once
      test: [CMD, python, -c, "from distributed import Client; Client('tls://scheduler:8786').wait_for_workers(1, 20)"]
      start_period: 2m
      interval: 5m

  worker:
    <<: *service
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "2", --memory-limit, 4GiB, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    deploy:
      replicas: 2
      resources: {limits: {memory: 4500M}}

  schedule:
    <<: *service
    command: [dalgo, schedule, /pipeline/pipeline.yaml, --scheduler, "tls://scheduler:8786"]
    stop_grace_period: 1m
    depends_on:
      scheduler: {condition: service_healthy}
