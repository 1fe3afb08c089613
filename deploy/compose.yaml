# A whole site on one machine. Prefect and S3 are published on loopback only, and Dask not at all.
name: firstsight

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${FIRSTSIGHT_S3_KEY:?choose a key for the S3 server}
  AWS_SECRET_ACCESS_KEY: ${FIRSTSIGHT_S3_SECRET:?choose a secret for the S3 server}

x-firstsight: &firstsight
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    PREFECT_API_URL: http://prefect-server:4200/api

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none
      -master.volumeSizeLimitMB=1024 -volume.max=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *keys
    restart: unless-stopped
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]

  prefect-server:
    <<: *firstsight
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      # By default, any page that is open in a browser on this machine may read runs and start them.
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200,http://localhost:4200
      # In memory, as by default, a lease is lost in a crash, and its deployment waits for a slot for ever.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/ui
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/firstsight/.prefect"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      start_period: 3m

  prefect-worker:
    <<: *firstsight
    command: prefect worker start --pool firstsight --type process
    depends_on:
      prefect-server: {condition: service_healthy}

  dask-scheduler:
    <<: *firstsight
    command: dask scheduler --no-dashboard

  dask-worker:
    <<: *firstsight
    command: dask worker tcp://dask-scheduler:8786 --no-dashboard
    deploy: {replicas: 2}

volumes:
  s3:
  prefect:
