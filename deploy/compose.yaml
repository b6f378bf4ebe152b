# Complete $DATA/in.zarr into $DATA/out.zarr:
#
#   DATA=/path/to/folder docker compose -f deploy/compose.yaml run --rm job
#   DATA=/path/to/folder docker compose -f deploy/compose.yaml down
name: dtucker

x-common: &common
  image: dtucker
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  # Set OWNER to "$(id -u):$(id -g)" if user 1000 may not write to the folder.
  user: ${OWNER:-1000}
  networks: [dask]
  volumes:
    - ${DATA:?Set DATA to the folder that holds in.zarr}:/data

services:
  scheduler:
    <<: *common
    command: [dask, scheduler]

  worker:
    <<: *common
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 2GB]
    restart: on-failure
    depends_on: [scheduler]
    deploy:
      replicas: 4

  job:
    <<: *common
    command:
      [dtucker, complete, /data/in.zarr, /data/out.zarr, --checkpoint, /data/checkpoint,
       --scheduler, "tcp://scheduler:8786"]
    stop_grace_period: 1m
    depends_on: [scheduler, worker]

# Whoever reaches a scheduler can run code: this network leads nowhere else, and no port is published.
networks:
  dask:
    internal: true
